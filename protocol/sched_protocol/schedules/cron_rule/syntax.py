"""A cron expression is made of fields, and each field of items: values, ranges and steps."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from sched_protocol.text import quoted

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
FIELDS = (SECOND, MINUTE, HOUR, DAY, MONTH, WEEKDAY)

_RANGE = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([0-9]+))?")
"""Its groups are the first value, the last and the step."""
OPEN_STEP = re.compile(r"(\w+)/([0-9]+)")
"""A step that has a start and no end, such as `0/5`."""
SHORTEST_MONTH = 28


def fields_of(words: list[str]) -> list[tuple[Field, str]]:
    """Five or six words, each with the field that it fills."""
    return list(zip(FIELDS[-len(words) :], words, strict=True))


def place(item: str, field: Field) -> str:
    return f"{quoted(item)} in the {field.title} field"


def values_of(item: str, field: Field) -> range:
    """The range is empty if the item runs backwards."""
    if not (match := _RANGE.fullmatch(item)):
        raise ValueError(
            f"{place(item, field)} is not a value, a range such as '1-5', or a step such as '*/2'"
        )
    first, last, step = match.groups()
    low = field.number(first) if first else field.low
    high = field.number(last) if last else field.high if step or not first else low
    if step and int(step) == 0:
        raise ValueError(f"{place(item, field)} has a step of zero")
    if field is WEEKDAY and high == 0 < low:
        high = 7  # Sunday also ends the week, as in "sat-sun".
    return range(low, high + 1, int(step or 1))


def listed(values: Iterable[int]) -> str:
    """The text of a field that has these values."""
    items = []
    for _, consecutive in groupby(enumerate(sorted(set(values))), lambda pair: pair[1] - pair[0]):
        run = [str(value) for _, value in consecutive]
        items += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(items)
