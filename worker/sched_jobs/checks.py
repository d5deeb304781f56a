"""These functions check what users write as options. Each raises ValueError with the option's name."""

import sys
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, TypeVar, get_args

from sched_protocol.durations import timestamp
from sched_protocol.limits import LATEST_TIME, NAME_CHARACTERS
from sched_protocol.schedules import Schedule
from sched_protocol.schedules.zones import zone_name
from sched_protocol.text import quoted, storable

T = TypeVar("T")

_LARGEST = 2**31 - 1


def name(value: object, field: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= NAME_CHARACTERS:
        raise ValueError(f"{field} must be text of 1 to {NAME_CHARACTERS} characters, not {quoted(value)}")
    if storable(value) != value:
        raise ValueError(f"{field} cannot hold a NUL or a lone surrogate, as {quoted(value)} does")
    return str.__str__(value)  # The plain text of a StrEnum or another subclass.


def optional_name(value: object, field: str) -> str | None:
    return None if value is None else name(value, field)


def key(value: object, field: str) -> str:
    """A name that may also be written as a number, such as a row's id."""
    return name(str(value) if type(value) is int else value, field)


def whole(value: object, field: str, least: int = 1) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value <= _LARGEST:
        raise ValueError(
            f"{field} must be a whole number from {least:,} to {_LARGEST:,}, not {quoted(value)}"
        )
    return int(value)


def priority(value: object, field: str) -> int:
    return whole(value, field, least=-_LARGEST)


def instant(value: datetime, field: str) -> float:
    if not 0 <= (at := timestamp(value, field)) <= LATEST_TIME:
        raise ValueError(f"{field} must lie between the years 1970 and 9890, not in {value.year}")
    return at


def choice(value: T, field: str, literal: Any) -> T:
    if value not in (allowed := get_args(literal)):
        raise ValueError(f"{field} must be one of {', '.join(map(repr, allowed))}, not {quoted(value)}")
    return value


def schedule(value: object) -> Schedule:
    if not isinstance(value, Schedule):
        raise ValueError(
            f"a schedule is made by every(), daily(), cron() or once(), and {quoted(value)} is not"
        )
    return value.in_zone(_django_zone())


def _django_zone() -> str | None:
    """In a Django project the local zone is TIME_ZONE, which the supervisor has no way to read."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    if settings is None or not settings.configured:
        return None
    # A program that calls configure() only to use templates, say, has not chosen Django's default zone.
    is_chosen = settings.SETTINGS_MODULE or settings.is_overridden("TIME_ZONE")
    return zone_name(settings.TIME_ZONE or None) if is_chosen else None


def several(value: Any) -> tuple[Any, ...]:
    """The items of an option that takes one or many. Text counts as one.

    So do bytes, whose items would otherwise be taken for the ids of runs.
    """
    is_one = isinstance(value, str | bytes | bytearray | memoryview) or not isinstance(value, Iterable)
    return (value,) if is_one else tuple(value)


def given(options: Mapping[str, Any], known: Collection[str], where: str) -> dict[str, Any]:
    """The options that are not None. An unknown one raises TypeError, as for any other function."""
    for option in options:
        if option not in known:
            from difflib import get_close_matches

            close = get_close_matches(option, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(sorted(known))}."
            raise TypeError(f"{where} has no option {option!r}. {hint}")
    return {option: value for option, value in options.items() if value is not None}
