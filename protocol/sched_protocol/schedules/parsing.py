"""These functions make schedules from what users write, and check them."""

import re
from datetime import UTC, datetime, time, tzinfo
from typing import TypeAlias, Unpack, overload

from sched_protocol.durations import Duration, positive_seconds, timestamp
from sched_protocol.text import quoted

from . import cron_rule
from .calendars import Calendar
from .calendars.options import CalendarOptions, with_calendar
from .kinds import Schedule
from .rules import Cron, Daily, Every, Once
from .zones import zone, zone_name

Zone: TypeAlias = str | tzinfo | None

_KINDS = {
    "once": r"\d{4}-\d\d-\d\d.*",
    "daily": r"\d+:.*",
    "every": r"-?[\d.]+|-?[\d.]+ ?[A-Za-z][\w. ]*",
    "cron": r"[@*].*|.* .* .*",
}


@overload
def every(duration: Duration, run_at_start: bool = False, after_finish: bool = False) -> Every: ...
@overload
def every(
    duration: Duration,
    run_at_start: bool = False,
    after_finish: bool = False,
    *,
    tz: Zone = None,
    **calendar: Unpack[CalendarOptions],
) -> Every | Calendar: ...
def every(
    duration: Duration,
    run_at_start: bool = False,
    after_finish: bool = False,
    *,
    tz: Zone = None,
    **calendar: Unpack[CalendarOptions],
) -> Every | Calendar:
    """Run at a fixed interval, or with `after_finish` at that long after each run ends.

    `tz` is the zone of the days in `skip`.
    """
    schedule = Every(positive_seconds(duration, "interval"), bool(run_at_start), bool(after_finish))
    schedule.validate()
    return with_calendar(schedule, zone_name(tz), calendar)


@overload
def daily(at: str | time, tz: Zone = None) -> Daily: ...
@overload
def daily(at: str | time, tz: Zone = None, **calendar: Unpack[CalendarOptions]) -> Daily | Calendar: ...
def daily(at: str | time, tz: Zone = None, **calendar: Unpack[CalendarOptions]) -> Daily | Calendar:
    """Run once a day at "HH:MM" or "HH:MM:SS", also on the days when the clocks change."""
    match = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?", str(at).strip())
    if not match or getattr(at, "tzinfo", None):
        raise ValueError(f"daily time must be from '00:00' to '23:59', with any zone in tz, not {quoted(at)}")
    hour, minute, second = map(int, match.groups("0"))
    schedule = Daily(f"{second or ''} {minute} {hour} * * *".lstrip(), zone_name(tz))
    return with_calendar(schedule, schedule.tz, calendar)


@overload
def cron(expr: str, tz: Zone = None) -> Cron: ...
@overload
def cron(expr: str, tz: Zone = None, **calendar: Unpack[CalendarOptions]) -> Cron | Calendar: ...
def cron(expr: str, tz: Zone = None, **calendar: Unpack[CalendarOptions]) -> Cron | Calendar:
    """Run by a cron expression of five fields, or six with the second first."""
    if not isinstance(expr, str):
        raise ValueError(f"cron expression must be text such as '30 2 * * *', not {quoted(expr)}")
    schedule = Cron(" ".join(expr.split()), zone_name(tz))
    # The local zone that counts is the supervisor's, which may not be this process's.
    cron_rule.check(schedule.expr, zone(schedule.tz) if schedule.tz else UTC)
    return with_calendar(schedule, schedule.tz, calendar)


def once(at: datetime) -> Once:
    """Run one time, at an aware datetime."""
    schedule = Once(timestamp(at, "at"))
    schedule.validate()
    return schedule


def parse_schedule(text: str, tz: Zone = None, **calendar: Unpack[CalendarOptions]) -> Schedule:
    """Read a schedule from a command line: an interval, a time of day, a cron expression or a datetime.

    The word "every", "daily", "cron" or "once" may come first. A zone may come last, in place of `tz`.
    """
    words = text.split()
    kind = words.pop(0).lower() if words and words[0].lower() in _KINDS else None
    with_zone = " ".join(words)
    if len(words) > 1 and re.fullmatch(r"UTC|[A-Za-z]+(/[A-Za-z][\w+-]*)+", words[-1]):
        if tz is not None and zone_name(tz) != zone_name(words[-1]):
            raise ValueError(f"tz is given twice, as {quoted(words[-1])} and as {quoted(str(tz))}")
        tz = words.pop()
    text = " ".join(words)
    tz = zone_name(tz)
    match kind or _kind_of(text):
        case "every":
            return every(text, tz=tz, **calendar)
        case "daily":
            return daily(text, tz, **calendar)
        case "once" if any(calendar.values()):
            raise ValueError("a single datetime takes no skip, shift, start, end or jitter")
        case "once":
            return once(parse_datetime(with_zone, tz))
        case _:
            return cron(text, tz, **calendar)


def _kind_of(text: str) -> str:
    for kind, form in _KINDS.items():
        if re.fullmatch(form, text):
            return kind
    raise ValueError(
        f"schedule {quoted(text)} is not an interval ('30s'), a time of day ('02:30'), "
        "a cron expression ('30 2 * * *') or a datetime ('2030-01-31T02:30+01:00')"
    )


def parse_datetime(text: str, tz: str | None = None) -> datetime:
    """Read ISO 8601 with an offset, or followed by a zone's name or "local". Failing both, it is in `tz`."""
    named = re.fullmatch(r"(.+?)\s+([A-Za-z][\w/+-]+)", text)
    try:
        when = datetime.fromisoformat((named[1] if named else text).upper())
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a datetime such as '2030-01-31T02:30+01:00'") from None
    if named:
        place = zone(None if named[2].lower() == "local" else named[2])
    elif when.tzinfo:
        return when
    elif tz:
        place = zone(tz)
    else:
        raise ValueError(
            f"{quoted(text)} has no time zone: add an offset ('{when.isoformat()}+01:00'), "
            f"a zone ('{when.isoformat()} Europe/Berlin') or the word 'local'"
        )
    offsets = {when.replace(tzinfo=place, fold=fold).utcoffset() for fold in (0, 1)}
    if when.tzinfo and when.utcoffset() not in offsets:
        raise ValueError(f"{quoted(text)} has both an offset and a zone, which disagree: give one")
    if not when.tzinfo and len(offsets) > 1:
        raise ValueError(f"a clock change skips or repeats {quoted(text)}: give an offset instead")
    return when if when.tzinfo else when.replace(tzinfo=place)
