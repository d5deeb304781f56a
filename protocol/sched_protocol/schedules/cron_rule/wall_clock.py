"""These functions find and count the wall-clock readings that match a cron pattern. They know no zones.

A reading is a naive date and time, held as whole seconds since 1970-01-01 00:00.
"""

from bisect import bisect_left
from contextlib import suppress
from copy import copy
from datetime import date, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING

from sched_protocol.durations import DAY, HOUR, MINUTE

from .syntax import LAST, Days, Pattern

if TYPE_CHECKING:
    from croniter import croniter


def first_match(pattern: Pattern, start: int) -> int | None:
    """The first match at or after `start`, or None if 50 years bring none."""
    from croniter import CroniterBadDateError

    matches = []
    for walker in _walkers(pattern):
        with suppress(CroniterBadDateError):
            # A croniter keeps its position, so threads cannot share one.
            matches.append(int(copy(walker).get_next(float, start_time=start - 1)))
    return min(matches, default=None)


@lru_cache(maxsize=4096)
def _walkers(pattern: Pattern) -> list["croniter"]:
    """One croniter for each way in which a day can match.

    Its own either-or rule is not Debian's, and it cannot mix plain weekdays with `#` and `L`.
    """
    from croniter import croniter

    days = pattern.days
    of_month = _listed(days.of_month, 31)
    weekdays = [f"L{day}" if week == LAST else f"{day}#{week}" for day, week in days.nth_weekdays]
    if days.weekdays:
        weekdays.append(_listed(days.weekdays, 7))
    ways = [("*" if days.either else of_month, weekday) for weekday in weekdays]
    if days.either:
        ways.append((of_month, "*"))
    time = f"{_listed(pattern.seconds, 60)} {_listed(pattern.minutes, 60)} {_listed(pattern.hours, 24)}"
    months = _listed(days.months, 12)
    return [
        croniter(f"{time} {day} {months} {weekday}", 0, day_or=False, second_at_beginning=True)
        for day, weekday in ways
    ]


def _listed(values: tuple[int, ...], size: int) -> str:
    if len(values) - (LAST in values) == size:
        return "*"
    return ",".join("L" if value == LAST else str(value) for value in values)


def count_matches(pattern: Pattern, start: int, stop: int) -> int:
    """How many matches lie from `start` to just before `stop`. It costs a step a month, not a match."""
    first, last = (date(1970, 1, 1) + timedelta(days=reading // DAY) for reading in (start, stop))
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
    by_date = {length if day == LAST else day for day in days.of_month}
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
