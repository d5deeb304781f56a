"""Schedules say when a job is due."""

from .calendars import Calendar
from .calendars.days import UnknownHolidays
from .calendars.options import CalendarOptions, holidays, weekends
from .kinds import Schedule
from .parsing import cron, daily, every, once, parse_datetime, parse_schedule
from .rules import SHORTEST_INTERVAL, AtStart, Cron, Daily, Every, Once

__all__ = [
    "SHORTEST_INTERVAL",
    "AtStart",
    "Calendar",
    "CalendarOptions",
    "Cron",
    "Daily",
    "Every",
    "Once",
    "Schedule",
    "UnknownHolidays",
    "cron",
    "daily",
    "every",
    "holidays",
    "once",
    "parse_datetime",
    "parse_schedule",
    "weekends",
]
