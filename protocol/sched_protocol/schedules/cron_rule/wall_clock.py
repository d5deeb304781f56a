"""These functions find and count the wall-clock readings that match a cron pattern. They know no zones.

A reading is a naive date and time, held as whole seconds since 1970-01-01 00:00.
"""

from bisect import bisect_left
from copy import copy
from datetime import MAXYEAR, date, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING

from sched_protocol.durations import DAY, HOUR, MINUTE

from .pattern import LAST, Days, Pattern
from .syntax import listed

if TYPE_CHECKING:
    from croniter import croniter


_EPOCH = date(1970, 1, 1)
LONGEST_WAIT_YEARS = 50
"""This is longer than the longest wait, which is 40 years for a 29 February on a given weekday."""


def first_match(pattern: Pattern, start: int) -> int | None:
    """The first match at or after `start`, or None if none ever comes."""
    # A croniter keeps its position, so threads cannot share one.
    walker = copy(_time_walker(pattern.seconds, pattern.minutes, pattern.hours))
    reading = int(walker.get_next(float, start_time=start - 1))
    today = _EPOCH + timedelta(days=reading // DAY)
    day = _first_matching_day(pattern.days, today)
    if day is None:
        return None
    earliest = pattern.hours[0] * HOUR + pattern.minutes[0] * MINUTE + pattern.seconds[0]
    return reading if day == today else (day - _EPOCH).days * DAY + earliest


@lru_cache(maxsize=4096)
def _time_walker(seconds: tuple[int, ...], minutes: tuple[int, ...], hours: tuple[int, ...]) -> "croniter":
    """croniter finds only the time of day. It lacks `LW` and `L-3`, and Debian's either-or rule."""
    from croniter import croniter

    return croniter(f"{listed(seconds)} {listed(minutes)} {listed(hours)} * * *", 0, second_at_beginning=True)


def _first_matching_day(days: Days, start: date) -> date | None:
    for year in range(start.year, min(start.year + LONGEST_WAIT_YEARS, MAXYEAR)):
        for month in days.months:
            for day in (
                _matching_days(days, year, month) if (year, month) >= (start.year, start.month) else ()
            ):
                if (found := date(year, month, day)) >= start:
                    return found
    return None


def count_matches(pattern: Pattern, start: int, stop: int) -> int:
    """How many matches lie from `start` to just before `stop`. It costs a step a month, not a match."""
    first, last = (_EPOCH + timedelta(days=reading // DAY) for reading in (start, stop))
    count = _matches_earlier_in_month(pattern, last, stop % DAY)
    count -= _matches_earlier_in_month(pattern, first, start % DAY)
    matches_a_day = len(pattern.hours) * len(pattern.minutes) * len(pattern.seconds)
    for index in range(first.year * 12 + first.month - 1, last.year * 12 + last.month - 1):
        count += len(_matching_days(pattern.days, index // 12, index % 12 + 1)) * matches_a_day
    return count


def _matches_earlier_in_month(pattern: Pattern, day: date, second: int) -> int:
    """Each field is a digit of the count, and counts only while the fields above it match."""
    count = 0
    matching = True
    for values, value in (
        (_matching_days(pattern.days, day.year, day.month), day.day),
        (pattern.hours, second // HOUR),
        (pattern.minutes, second % HOUR // MINUTE),
        (pattern.seconds, second % MINUTE),
    ):
        count = count * len(values) + (bisect_left(values, value) if matching else 0)
        matching = matching and value in values
    return count


def _matching_days(days: Days, year: int, month: int) -> tuple[int, ...]:
    if month not in days.months:
        return ()
    first = date(year, month, 1)
    following = date(year + month // 12, month % 12 + 1, 1)
    return _days_in_month_shaped(days, first.isoweekday(), (following - first).days)


@lru_cache(maxsize=4096)
def _days_in_month_shaped(days: Days, first_weekday: int, length: int) -> tuple[int, ...]:
    by_date = set(_dates(days.of_month, length))
    workdays = [day for day in range(1, length + 1) if 1 <= (first_weekday + day - 1) % 7 <= 5]
    for target in _dates(days.weekdays_near, length):
        by_date.add(min((abs(day - target), day) for day in workdays)[1])
    by_weekday: set[int] = set()
    for weekday in range(7):
        dates = range(1 + (weekday - first_weekday) % 7, length + 1, 7)
        by_weekday.update(
            day
            for week, day in enumerate(dates, 1)
            if weekday in days.weekdays
            or (weekday, week) in days.nth_weekdays
            or (day == dates[-1] and (weekday, LAST) in days.nth_weekdays)
        )
    matching = by_date | by_weekday if days.either else by_date & by_weekday
    return tuple(day for day in range(1, length + 1) if day in matching)


def _dates(days: tuple[int, ...], length: int) -> list[int]:
    """The dates of those of the days that a month of this length has."""
    return [day if day > 0 else length + 1 + day for day in days if abs(day) <= length]
