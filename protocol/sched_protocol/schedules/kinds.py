"""`Schedule` is the union of the kinds of rule, by which messages and stored rows are decoded."""

from typing import TypeAlias

from .calendars import Calendar
from .rules import AtStart, Cron, Daily, Every, Once

Schedule: TypeAlias = Every | AtStart | Cron | Daily | Once | Calendar
