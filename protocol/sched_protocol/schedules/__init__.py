"""When a job is due. Schedules are plain values that travel in messages and are stored.

The factories validate. Decoding does not, so that a bad stored row affects only itself: call `validate()`
before using a decoded schedule. Instants are Unix seconds.
"""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo
from math import ceil, floor
from typing import TypeAlias, TypeVar

from msgspec import Struct

from sched_protocol.durations import Duration, format_duration, positive_seconds, timestamp
from sched_protocol.text import quoted

from . import cron_rule as cron_rule
from .zones import FIRST_INSTANT, LAST_INSTANT, zone, zone_name

SHORTEST_INTERVAL = 0.001
_MICROSECONDS = 1_000_000


class Span(Struct, frozen=True):
    """The slots from one slot to a later instant, both included."""

    count: int
    latest: list[float]
    """The last few, ascending."""
    exact: bool
    """False if `count` is an estimate."""


class Every(Struct, frozen=True, tag=True):
    """Slot n is the anchor plus n intervals of real time, so nothing drifts.

    The slots go on before the anchor too, so that a clock that is set back does not silence them.
    """

    interval: float
    run_at_start: bool = False
    after_finish: bool = False

    @property
    def follows_wall_clock(self) -> bool:
        return False

    def validate(self) -> None:
        if positive_seconds(self.interval, "interval") < SHORTEST_INTERVAL:
            raise ValueError(f"interval must be at least {format_duration(SHORTEST_INTERVAL)}")

    def next_after(self, dt: datetime) -> datetime | None:
        """One interval of real time after an aware datetime, in the same zone."""
        if timestamp(dt, "next_after()'s argument") + self.interval > LAST_INSTANT:
            return None
        return (dt.astimezone(UTC) + timedelta(seconds=self.interval)).astimezone(dt.tzinfo)

    def first_slot(self, now: float) -> float | None:
        """The first slot of a new schedule anchored at `now`."""
        return now if self.run_at_start else self.next_slot(now, now)

    def next_slot(self, after: float, anchor: float) -> float | None:
        """The first slot strictly later than `after`."""
        return self._slot(self._number_at(after, anchor) + 1, anchor)

    def span(self, first: float, until: float, anchor: float, keep: int) -> Span:
        """Count the slots from the slot `first` to `until`, and list the last `keep`."""
        if until < first:
            return Span(0, [], True)
        later = range(self._number_at(first, anchor) + 1, self._number_at(until, anchor) + 1)
        latest = [self._slot(number, anchor) for number in later[max(0, len(later) - keep) :]]
        return Span(1 + len(later), [first, *latest] if len(latest) < keep else latest, True)

    def describe(self) -> str:
        pace = f"{format_duration(self.interval)} after each run ends"
        text = pace if self.after_finish else f"Every {format_duration(self.interval)}"
        return f"{text}, starting at once" if self.run_at_start else text

    def __str__(self) -> str:
        return f"every {format_duration(self.interval)}" + (" after finish" if self.after_finish else "")

    def _slot(self, number: int, anchor: float) -> float:
        if number == 0:
            return anchor  # Unrounded: it is the slot that `run_at_start` has already fired.
        return (_microseconds(anchor) + number * _microseconds(self.interval)) / _MICROSECONDS

    def _number_at(self, instant: float, anchor: float) -> int:
        """The number of the last slot at or before `instant`."""
        # Floats blur a slot by microseconds, so take the nearest and then look at which side it is on.
        nearest = round((_microseconds(instant) - _microseconds(anchor)) / _microseconds(self.interval))
        return nearest if self._slot(nearest, anchor) <= instant else nearest - 1


class AtStart(Every, frozen=True):
    """A crontab's @reboot: a slot at each start of the supervisor, and no other."""

    interval: float = 1.0
    run_at_start: bool = True

    def next_after(self, dt: datetime) -> None:
        return None

    def first_slot(self, now: float) -> None:
        return None

    def next_slot(self, after: float, anchor: float) -> None:
        return None

    def span(self, first: float, until: float, anchor: float, keep: int) -> Span:
        return Once(first).span(first, until, anchor, keep)

    def describe(self) -> str:
        return "Each time the supervisor starts"

    def __str__(self) -> str:
        return "@reboot"


class Cron(Struct, frozen=True, tag=True):
    """A cron expression in a zone. With no `tz`, that is the local zone of the process that evaluates it."""

    expr: str
    tz: str | None = None

    @property
    def follows_wall_clock(self) -> bool:
        """Whether the minute or hour is a wildcard, so that it fires again in a repeated hour."""
        return cron_rule.pattern_of(self.expr).follows_wall_clock

    def validate(self) -> None:
        cron_rule.check(self.expr, zone(self.tz))

    def next_after(self, dt: datetime) -> datetime | None:
        """The first slot strictly later than an aware datetime, in the schedule's zone."""
        slot = self.first_slot(timestamp(dt, "next_after()'s argument"))
        return None if slot is None else datetime.fromtimestamp(slot, zone(self.tz))

    def first_slot(self, now: float) -> float | None:
        return self.next_slot(now, now)

    def next_slot(self, after: float, anchor: float) -> float | None:
        return cron_rule.next_slot(self.expr, zone(self.tz), after)

    def span(self, first: float, until: float, anchor: float, keep: int) -> Span:
        if until < first:
            return Span(0, [], True)
        following = self.next_slot(first, anchor)
        if following is None or following > until:
            return Span(1, [first][:keep], True)
        start = ceil(following)
        stop = floor(until) + 1
        count, latest, exact = cron_rule.span(self.expr, zone(self.tz), start, stop, keep)
        return Span(1 + count, [first, *latest] if len(latest) < keep else list(latest), exact)

    def describe(self) -> str:
        from .cron_rule.english import describe

        text = describe(cron_rule.pattern_of(self.expr))
        return f"{text} ({self.tz})" if self.tz else text

    def __str__(self) -> str:
        return f"cron {self.expr} {self.tz or ''}".rstrip()


class Daily(Cron, frozen=True):
    """A `Cron` that was written as a time of day, and prints as one."""

    def __str__(self) -> str:
        hour_first = reversed(self.expr.split()[:-3])
        return f"daily {':'.join(part.zfill(2) for part in hour_first)} {self.tz or ''}".rstrip()


class Once(Struct, frozen=True, tag=True):
    """A single slot."""

    at: float

    @property
    def follows_wall_clock(self) -> bool:
        return False

    def validate(self) -> None:
        if not FIRST_INSTANT <= self.at <= LAST_INSTANT:
            raise ValueError("at must lie between the years 3 and 9997")

    def next_after(self, dt: datetime) -> datetime | None:
        """The slot, in the zone of `dt`, if it is strictly later."""
        is_later = self.at > timestamp(dt, "next_after()'s argument")
        return datetime.fromtimestamp(self.at, dt.tzinfo) if is_later else None

    def first_slot(self, now: float) -> float | None:
        """The slot even if it has passed, so that it runs or is accounted for as missed."""
        return self.at

    def next_slot(self, after: float, anchor: float) -> float | None:
        return self.at if self.at > after else None

    def span(self, first: float, until: float, anchor: float, keep: int) -> Span:
        slots = [first] if first <= until else []
        return Span(len(slots), slots[:keep], True)

    def describe(self) -> str:
        return f"Once, at {self._instant()}"

    def __str__(self) -> str:
        return f"once {self._instant()}"

    def _instant(self) -> str:
        in_range = FIRST_INSTANT <= self.at <= LAST_INSTANT
        return datetime.fromtimestamp(self.at, UTC).isoformat() if in_range else str(self.at)


Schedule: TypeAlias = Every | AtStart | Cron | Daily | Once
_S = TypeVar("_S", bound=Schedule)


def every(duration: Duration, run_at_start: bool = False, after_finish: bool = False) -> Every:
    """Run at a fixed interval, or with `after_finish` at that long after each run ends."""
    return _valid(Every(positive_seconds(duration, "interval"), bool(run_at_start), bool(after_finish)))


def daily(at: str | time, tz: str | tzinfo | None = None) -> Daily:
    """Run once a day at "HH:MM" or "HH:MM:SS", also on the days when the clocks change."""
    match = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?", str(at).strip())
    if not match or getattr(at, "tzinfo", None):
        raise ValueError(f"daily time must be from '00:00' to '23:59', with any zone in tz, not {quoted(at)}")
    hour, minute, second = map(int, match.groups("0"))
    return Daily(f"{second or ''} {minute} {hour} * * *".lstrip(), zone_name(tz))


def cron(expr: str, tz: str | tzinfo | None = None) -> Cron:
    """Run by a cron expression of five fields, or six with the second first."""
    if not isinstance(expr, str):
        raise ValueError(f"cron expression must be text such as '30 2 * * *', not {quoted(expr)}")
    schedule = Cron(" ".join(expr.split()), zone_name(tz))
    # The local zone that counts is the supervisor's, which may not be this process's.
    cron_rule.check(schedule.expr, zone(schedule.tz) if schedule.tz else UTC)
    return schedule


def once(at: datetime) -> Once:
    """Run one time, at an aware datetime."""
    return _valid(Once(timestamp(at, "at")))


def parse_schedule(text: str, tz: str | tzinfo | None = None) -> Schedule:
    """Read a schedule from a command line: an interval, a time of day, a cron expression or a datetime.

    The word "every", "daily", "cron" or "once" may come first. A zone may come last, in place of `tz`.
    """
    words = text.split()
    kind = words.pop(0).lower() if words and words[0].lower() in _KINDS else None
    if len(words) > 1 and re.fullmatch(r"UTC|[A-Za-z]+(/[A-Za-z][\w+-]*)+", words[-1]):
        if tz is not None and zone_name(tz) != zone_name(words[-1]):
            raise ValueError(f"tz is given twice, as {quoted(words[-1])} and as {quoted(str(tz))}")
        tz = words.pop()
    text = " ".join(words)
    tz = zone_name(tz)
    match kind or _kind_of(text):
        case "every":
            return every(text)
        case "daily":
            return daily(text, tz)
        case "once":
            return once(_read_datetime(text, tz))
        case _:
            return cron(text, tz)


_KINDS = {
    "once": r"\d{4}-\d\d-\d\d.*",
    "daily": r"\d+:.*",
    "every": r"-?[\d.]+|-?[\d.]+ ?[A-Za-z][\w. ]*",
    "cron": r"[@*].*|.* .* .*",
}


def _kind_of(text: str) -> str:
    for kind, form in _KINDS.items():
        if re.fullmatch(form, text):
            return kind
    raise ValueError(
        f"schedule {quoted(text)} is not an interval ('30s'), a time of day ('02:30'), "
        "a cron expression ('30 2 * * *') or a datetime ('2030-01-31T02:30+01:00')"
    )


def _read_datetime(text: str, tz: str | None) -> datetime:
    try:
        dt = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(
            f"at must be a datetime such as '2030-01-31T02:30+01:00', not {quoted(text)}"
        ) from None
    return dt.replace(tzinfo=zone(tz)) if tz and not dt.tzinfo else dt


def _valid(schedule: _S) -> _S:
    schedule.validate()
    return schedule


def _microseconds(seconds: float) -> int:
    return round(seconds * _MICROSECONDS)
