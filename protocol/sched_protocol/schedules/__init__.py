"""Schedules say when a job is due."""

from .parsing import cron, daily, every, once, parse_datetime, parse_schedule
from .rules import SHORTEST_INTERVAL, AtStart, Cron, Daily, Every, Once, Schedule

__all__ = [
    "SHORTEST_INTERVAL",
    "AtStart",
    "Cron",
    "Daily",
    "Every",
    "Once",
    "Schedule",
    "cron",
    "daily",
    "every",
    "once",
    "parse_datetime",
    "parse_schedule",
]
