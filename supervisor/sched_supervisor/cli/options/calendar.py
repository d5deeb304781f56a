"""These flags give a schedule its calendar."""

import re
from collections.abc import Callable
from datetime import date
from functools import wraps
from typing import Any, get_args

import click

from sched_protocol.schedules import CalendarOptions, holidays, weekends
from sched_protocol.schedules.calendars.options import Skipped
from sched_protocol.schedules.calendars.stretches import Shift
from sched_protocol.text import quoted

from .settings import together
from .types import DURATION, INSTANT, ValueType


def _skipped(text: str) -> list[Skipped]:
    return [_days(word.strip()) for word in text.split(",")]


def _days(word: str) -> Skipped:
    if word.lower() == "weekends":
        return weekends()
    if place := re.fullmatch(r"(?i)holidays:(\w+)(?:-(.+))?", word):
        return holidays(place[1], place[2])
    try:
        return weekends(word) if word.isalpha() else date.fromisoformat(word)
    except ValueError:
        forms = "'weekends', a day such as 'FRI', a date such as '2030-12-24', or 'holidays:DE-BY'"
        raise ValueError(f"it must be {forms}, not {quoted(word)}") from None


_flags = together(
    click.option(
        "--skip",
        type=ValueType("DAYS,...", _skipped),
        multiple=True,
        help="Leave out days: weekends, FRI, 2030-12-24, holidays:US or holidays:DE-BY. Repeatable.",
    ),
    click.option("--shift", type=click.Choice(get_args(Shift)), help="Move their slots to an open day."),
    click.option("--start", type=INSTANT, help="No slot is earlier. An interval counts from it."),
    click.option("--end", type=INSTANT, help="No slot is later."),
    click.option("--jitter", type=DURATION, help="Delay each run by up to this long."),
)


def calendar_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets those of the flags that were given, as `calendar`."""

    @wraps(command)
    def gather(**flags: Any) -> None:
        given = {name: value for name in CalendarOptions.__annotations__ if (value := flags.pop(name))}
        command(calendar=given, **flags)

    return _flags(gather)
