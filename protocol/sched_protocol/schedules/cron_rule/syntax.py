"""The parser reads a cron expression into the values that it names.

Libraries differ on the edges of the syntax, and guess where they should refuse. So the text is read here,
once, and they are handed plain values. docs/cron.md lists the forms.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from sched_protocol.text import quoted

LONGEST_EXPRESSION = 1000
LAST = -1
"""Stands for `L`: as a day of the month, and as the week of a weekday."""

MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


class Field(NamedTuple):
    title: str
    low: int
    high: int
    names: str = ""

    def number(self, word: str) -> int:
        for number, name in enumerate(self.names.split(), self.low):
            if word in (name, name[:3]):
                return number
        if word.isascii() and word.isdigit() and self.low <= int(word) <= self.high:
            return int(word)
        names = " or a name" if self.names else ""
        raise ValueError(f"the {self.title} must be {self.low} to {self.high}{names}, not {quoted(word)}")


SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY = Field("day of the month", 1, 31)
MONTH = Field(
    "month", 1, 12, "january february march april may june july august september october november december"
)
WEEKDAY = Field("weekday", 0, 7, "sunday monday tuesday wednesday thursday friday saturday")

_FOREIGN_FORMS = {
    r"\?": "write '*', and check the weekday: here 0 is Sunday",
    r"[hr](\(.*\))?(/.*)?|.*~.*": "hashed and random values differ between crons; choose a value",
    r"(l|[0-9]+)w|w[0-9]+": "the nearest working day is not available",
    r"[0-9]l": "for the last Friday of the month, write 'L5' as the weekday",
    r"\$|l-[0-9]+": "only the last day of the month can be named, as 'L'",
}


class Days(NamedTuple):
    """These fields pick dates. All values are sorted, and Sunday is 0."""

    of_month: tuple[int, ...]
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


def parse(expr: str) -> Pattern:
    """Raises ValueError, naming the field at fault."""
    try:
        second, minute, hour, day, month, weekday = _split(expr)
        return Pattern(
            _values(second, SECOND),
            _values(minute, MINUTE),
            _values(hour, HOUR),
            _days(day, month, weekday),
            follows_wall_clock=minute.startswith("*") or hour.startswith("*"),
        )
    except ValueError as error:
        raise ValueError(f"cron expression {quoted(expr)}: {error}") from None


def _split(expr: str) -> list[str]:
    if len(expr) > LONGEST_EXPRESSION:
        raise ValueError(f"it is longer than {LONGEST_EXPRESSION:,} characters")
    text = expr.strip().lower()
    if text == "@reboot":
        raise ValueError("it names no time; use an @on_boot hook, or every(..., run_at_start=True)")
    if text.startswith("@") and text not in MACROS:
        raise ValueError(f"the macros are {', '.join(MACROS)}")
    fields = MACROS.get(text, text).split()
    if len(fields) not in (5, 6):
        raise ValueError(
            f"expected 5 fields (minute, hour, day of the month, month, weekday), "
            f"or 6 with the second first, but found {len(fields)}"
        )
    return fields if len(fields) == 6 else ["0", *fields]


@lru_cache(maxsize=1024)
def _days(day: str, month: str, weekday: str) -> Days:
    of_month: set[int] = set()
    for item in day.split(","):
        of_month.update([LAST] if item == "l" else _item_values(item, DAY))
    weekdays: set[int] = set()
    nth_weekdays = set()
    for item in weekday.split(","):
        if nth := _nth_weekday(item):
            nth_weekdays.add(nth)
        else:
            weekdays.update(number % 7 for number in _item_values(item, WEEKDAY))
    return Days(
        tuple(sorted(of_month)),
        _values(month, MONTH),
        tuple(sorted(weekdays)),
        tuple(sorted(nth_weekdays)),
        either=not day.startswith("*") and not weekday.startswith("*"),
    )


def _nth_weekday(item: str) -> tuple[int, int] | None:
    if item.startswith("l") and item != "l":
        return WEEKDAY.number(item[1:]) % 7, LAST
    weekday, mark, week = item.partition("#")
    if not mark:
        return None
    return WEEKDAY.number(weekday) % 7, Field("weekday's week after '#'", 1, 5).number(week)


@lru_cache(maxsize=1024)
def _values(text: str, field: Field) -> tuple[int, ...]:
    return tuple(sorted({value for item in text.split(",") for value in _item_values(item, field)}))


def _item_values(item: str, field: Field) -> range:
    where = f"{quoted(item)} in the {field.title} field"
    for form, advice in _FOREIGN_FORMS.items():
        if re.fullmatch(form, item):
            raise ValueError(f"{where} is not supported: {advice}")
    match = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([0-9]+))?", item)
    if not match:
        raise ValueError(f"{where} is not a value, a range such as '1-5', or a step such as '*/2'")
    first, last, step = match.groups()
    low, high = (field.number(first), field.number(last or first)) if first else (field.low, field.high)
    if first and step and not last:
        raise ValueError(f"{where} differs between crons: write '{low}-{field.high}/{step}'")
    if step and int(step) == 0:
        raise ValueError(f"{where} has a step of zero")
    if field is WEEKDAY and high == 0 < low:
        high = 7  # Sunday also ends the week, as in "sat-sun".
    if low > high:
        raise ValueError(f"{where} runs backwards: write two ranges, with a comma between them")
    return range(low, high + 1, int(step or 1))
