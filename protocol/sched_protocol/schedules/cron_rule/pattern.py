"""The parser reads a cron expression into the values that it names.

Libraries differ on the edges of the syntax, and guess where they should refuse. So the text is read here,
once, and they are handed plain values. docs/reference/cron.md lists the forms.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from sched_protocol.text import quoted

from .dialects import refuse_foreign_fields, refuse_foreign_layout
from .hashing import spread_words
from .syntax import (
    DAY,
    HOUR,
    MACROS,
    MINUTE,
    MONTH,
    OPEN_STEP,
    SECOND,
    SHORTEST_MONTH,
    WEEKDAY,
    Field,
    values_of,
)

LONGEST_EXPRESSION = 1000
LAST = -1
"""Stands for `L`: as a day of the month, and as the week of a weekday. `L-3` is three less."""

_DAYS_BEFORE_LAST = Field("number after 'L-'", 0, 30)
_WEEK = Field("weekday's week after '#'", 1, 5)


class Days(NamedTuple):
    """These fields pick dates. All values are sorted, and Sunday is 0."""

    of_month: tuple[int, ...]
    weekdays_near: tuple[int, ...]
    """Days of the month that stand for the nearest of its Mondays to Fridays."""
    months: tuple[int, ...]
    weekdays: tuple[int, ...]
    nth_weekdays: tuple[tuple[int, int], ...]
    """Pairs of a weekday and its week in the month."""
    either: bool
    """Whether the day of the month and the weekday are alternatives, rather than both required."""


class Pattern(NamedTuple):
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: Days
    follows_wall_clock: bool
    is_example: bool
    """Whether it has an `H` whose value no job's name has chosen yet."""


def parse(expr: str) -> Pattern:
    """Raises ValueError, naming the field at fault."""
    try:
        written = _split(expr)
        words = spread_words(written, ())
        second, minute, hour, day, month, weekday = ["0", *words][-6:]
        days = _days(day, month, weekday)
        if month != written[-2] and min(map(abs, days.of_month + days.weekdays_near)) > SHORTEST_MONTH:
            raise ValueError("H could choose a month that lacks that day: name the month")
        return Pattern(
            _values(second, SECOND),
            _values(minute, MINUTE),
            _values(hour, HOUR),
            days,
            follows_wall_clock=any(word.startswith("*") or OPEN_STEP.match(word) for word in (minute, hour)),
            is_example=words != written,
        )
    except ValueError as error:
        raise ValueError(f"cron expression {quoted(expr)}: {error}") from None


def _split(expr: str) -> list[str]:
    if len(expr) > LONGEST_EXPRESSION:
        raise ValueError(f"it is longer than {LONGEST_EXPRESSION:,} characters")
    refuse_foreign_layout(expr.strip())
    text = expr.strip().lower()
    if text.startswith("@") and text not in MACROS:
        raise ValueError(f"the macros are {', '.join(MACROS)}")
    words = MACROS.get(text, text).split()
    if len(words) not in (5, 6):
        raise ValueError(
            f"expected 5 fields (minute, hour, day of the month, month, weekday), "
            f"or 6 with the second first, but found {len(words)}"
        )
    refuse_foreign_fields(words)
    return words


@lru_cache(maxsize=1024)
def _days(day: str, month: str, weekday: str) -> Days:
    day, weekday = ("*" if word == "?" else word for word in (day, weekday))
    of_month: set[int] = set()
    weekdays_near = set()
    for item in day.split(","):
        if near := re.fullmatch(r"([0-9]+|l|l-[0-9]+)w", item):
            weekdays_near.add(_from_the_end(near[1]) or DAY.number(near[1]))
        else:
            of_month.update([last] if (last := _from_the_end(item)) else values_of(item, DAY))
    weekdays: set[int] = set()
    nth_weekdays = set()
    for item in weekday.split(","):
        if nth := _nth_weekday(item):
            nth_weekdays.add(nth)
        else:
            weekdays.update(number % 7 for number in values_of(item, WEEKDAY))
    return Days(
        tuple(sorted(of_month)),
        tuple(sorted(weekdays_near)),
        _values(month, MONTH),
        tuple(sorted(weekdays)),
        tuple(sorted(nth_weekdays)),
        either=not day.startswith("*") and not weekday.startswith("*"),
    )


def _from_the_end(item: str) -> int | None:
    match = re.fullmatch(r"l(?:-(.+))?", item)
    return LAST - _DAYS_BEFORE_LAST.number(match[1] or "0") if match else None


def _nth_weekday(item: str) -> tuple[int, int] | None:
    if last := re.fullmatch(r"l(.+)|(.+)l", item):
        return WEEKDAY.number(last[1] or last[2]) % 7, LAST
    weekday, mark, week = item.partition("#")
    return (WEEKDAY.number(weekday) % 7, _WEEK.number(week)) if mark else None


@lru_cache(maxsize=1024)
def _values(text: str, field: Field) -> tuple[int, ...]:
    return tuple(sorted({value for item in text.split(",") for value in values_of(item, field)}))
