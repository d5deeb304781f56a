"""These functions make a calendar from the options of `every`, `daily` and `cron`, and check them."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime
from typing import TypeAlias, TypedDict, TypeVar, get_args

from sched_protocol.durations import Duration, seconds, timestamp
from sched_protocol.schedules.rules import Cron, Every
from sched_protocol.text import quoted

from . import Calendar
from .days import WEEKDAYS, WEEKEND, DaysOff, Holidays
from .stretches import Shift

Plain = TypeVar("Plain", bound=Every | Cron)
Skipped: TypeAlias = DaysOff | date


class CalendarOptions(TypedDict, total=False):
    skip: Skipped | Iterable[Skipped] | list[object] | None
    """mypy takes a variable that holds both `weekends()` and a date for a `list[object]`."""
    shift: Shift | None
    start: datetime | None
    end: datetime | None
    jitter: Duration | None


def weekends(*days: str) -> DaysOff:
    """Saturdays and Sundays, or else the days that are named, as in `weekends("FRI", "SAT")`."""
    return DaysOff(weekdays=tuple(sorted(set(map(_weekday, days)))) or WEEKEND)


def holidays(
    country: str, subdiv: str | None = None, *, categories: str | Iterable[str] = (), observed: bool = True
) -> DaysOff:
    """The public holidays of a country or a market, by the codes and options of the `holidays` package."""
    kinds = [categories] if isinstance(categories, str) else [*categories]
    if not all(isinstance(text, str) for text in (country, subdiv or "", *kinds)):
        raise ValueError("holidays() takes text, as in holidays('DE', subdiv='BY')")
    place = Holidays(country.upper(), subdiv or None, tuple(sorted(set(kinds))), bool(observed))
    place.validate()
    return DaysOff(holidays=(place,))


def with_calendar(rule: Plain, tz: str | None, options: CalendarOptions) -> Plain | Calendar:
    """The rule itself if no option asks for anything, so that it is stored as it always was."""
    if unknown := options.keys() - CalendarOptions.__annotations__:
        known = ", ".join(CalendarOptions.__annotations__)
        raise TypeError(f"a schedule has no option {min(unknown)!r}. Its calendar has: {known}.")
    skip, shift = options.get("skip"), options.get("shift")
    start, end, jitter = options.get("start"), options.get("end"), options.get("jitter")
    if shift not in (None, *get_args(Shift)):
        raise ValueError(f"shift must be 'previous' or 'next', not {quoted(shift)}")
    days_off = _days_off(skip)
    calendar = Calendar(
        rule,
        tz,
        days_off,
        shift if days_off or skip is None else None,  # A list of dates may happen to be empty.
        None if start is None else timestamp(start, "start"),
        None if end is None else timestamp(end, "end"),
        0.0 if jitter is None else seconds(jitter, "jitter"),
    )
    if calendar == Calendar(rule, tz):
        return rule
    calendar.validate()
    return calendar


def _days_off(skip: object) -> DaysOff | None:
    parts = [] if skip is None else list(_parts(skip))
    if not parts:
        return None
    return DaysOff(
        tuple(sorted({weekday for part in parts for weekday in part.weekdays})),
        tuple(sorted({day for part in parts for day in part.dates})),
        tuple(sorted({place for part in parts for place in part.holidays}, key=str)),
    )


def _parts(skip: object) -> Iterator[DaysOff]:
    if isinstance(skip, DaysOff):
        yield skip
    elif isinstance(skip, datetime):
        raise ValueError(f"skip takes whole days, and {skip.isoformat()} is a datetime: call .date() on it")
    elif isinstance(skip, date):
        yield DaysOff(dates=(date.fromordinal(skip.toordinal()),))
    elif isinstance(skip, Mapping):
        # An object of the holidays package is a dict that fills as it is asked, and would skip nothing.
        raise ValueError("skip cannot take a mapping: use holidays() of sched_jobs, or a list of dates")
    elif isinstance(skip, Iterable) and not isinstance(skip, str | bytes):
        for item in skip:
            yield from _parts(item)
    else:
        raise ValueError(f"skip takes weekends(), holidays(...) and datetime.date, not {quoted(skip)}")


def _weekday(name: str) -> int:
    for number, known in enumerate(WEEKDAYS):
        if str(name).lower() in (known.lower(), known[:3].lower()):
            return number
    raise ValueError(f"weekends() takes days such as 'FRI' or 'Saturday', not {quoted(name)}")
