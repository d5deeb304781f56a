"""Each kind of schedule is a class that answers all questions about its own slots.

Schedules are plain values that travel in messages and are stored. Decoding does not validate them, so that
a bad stored row affects only itself: its methods raise ValueError. Instants are Unix seconds.
"""

from datetime import UTC, datetime, timedelta, tzinfo
from math import ceil, floor
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from sched_protocol.durations import HOUR, LONGEST, MINUTE, format_duration, positive_seconds, timestamp

from . import cron_rule
from .zones import FIRST_INSTANT, LAST_INSTANT, ClockChange, check_instant, zone

SHORTEST_INTERVAL = 0.001
MICROSECONDS = 1_000_000
_WILDCARD_CLOCK_STEP = MINUTE
_FIXED_CLOCK_STEP = 25 * HOUR
"""After a step back of more than this, a schedule follows the new clock, even through slots it has fired."""


class Span(Struct, frozen=True):
    """A span sums up the slots from one slot to a later instant, both included."""

    count: int
    latest: list[float]
    """The last few slots, in ascending order."""
    exact: bool
    """False if `count` is an estimate."""


NO_SLOTS = Span(0, [], exact=True)


class Rule(Struct, frozen=True, tag=True):
    """This is the base of all schedules, with the answers that most of them share."""

    @property
    def plain(self) -> "Rule":
        """The rule without its calendar."""
        return self

    @property
    def longest_delay(self) -> float:
        """Its jitter."""
        return 0.0

    @property
    def counts_real_time(self) -> bool:
        """Whether its slots are measured from its anchor, rather than read from a clock."""
        return False

    @property
    def fires_at_start(self) -> bool:
        """Whether each start of the supervisor adds a slot."""
        return False

    @property
    def counts_from_finish(self) -> bool:
        """Whether it has one slot at a time, and names the next only when that one's run ends."""
        return False

    @property
    def own_zone(self) -> tzinfo | None:
        """The zone whose clock it reads, if any."""
        return None

    def in_zone(self, name: str | None) -> Self:
        """The same schedule, with this zone in place of the local one."""
        return self

    def spread_by(self, *names: str) -> Self:
        """The same schedule, with each `H` replaced by the value that these names choose."""
        return self

    def carried_over(self, earlier: "Rule | None", slot: float, now: float) -> float | None:
        """If this is `earlier` with a zone in place of the local one, the slot that stands for its next."""
        return None

    def rounded_up(self, tick: float) -> Self:
        """The schedule for a loop that wakes only this often."""
        return self

    def next_slot(self, after: float, anchor: float) -> float | None:
        """The first slot strictly later than `after`."""
        raise NotImplementedError

    def span(self, first: float, until: float, anchor: float, keep: int) -> Span:
        """Count the slots from the slot `first` to `until`, and list the last `keep`."""
        if until < first:
            return NO_SLOTS
        later = self._span_after(first, until, anchor, keep)
        latest = [first, *later.latest] if len(later.latest) < keep else later.latest
        return Span(1 + later.count, latest, later.exact)

    def _span_after(self, first: float, until: float, anchor: float, keep: int) -> Span:
        """Like `span`, but without `first` itself."""
        return NO_SLOTS

    def excludes(self, instant: float) -> str | None:
        """Why its calendar allows no slot at that instant, if it does not."""
        return None

    def has_slot(self, slot: float, anchor: float) -> bool:
        """Whether a slot that it named earlier still is one. A zone's rules may have changed since."""
        return True

    def set_back(
        self, next_at: float, anchor: float, now: float, seconds: float
    ) -> tuple[float | None, float]:
        """The next slot and the anchor, after the clock has been set back by `seconds` to `now`."""
        return next_at, anchor

    def describe_clock_change(self, change: ClockChange) -> str | None:
        """A sentence on what the change does to its slots."""
        return None


class Every(Rule, frozen=True):
    """This schedule is an interval. Slot n is the anchor plus n intervals, so nothing drifts.

    The slots go on before the anchor too, so that a clock that is set back does not silence them.
    """

    interval: float
    run_at_start: bool = False
    after_finish: bool = False

    @property
    def counts_real_time(self) -> bool:
        return True

    @property
    def fires_at_start(self) -> bool:
        return self.run_at_start

    @property
    def counts_from_finish(self) -> bool:
        return self.after_finish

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
        return self._slot(self._number_at(after, anchor) + 1, anchor)

    def _span_after(self, first: float, until: float, anchor: float, keep: int) -> Span:
        later = range(self._number_at(first, anchor) + 1, self._number_at(until, anchor) + 1)
        latest = [self._slot(number, anchor) for number in later[max(0, len(later) - keep) :]]
        return Span(len(later), latest, exact=True)

    def rounded_up(self, tick: float) -> Self:
        ticks = max(ceil(round(self.interval / tick, 9)), 1)
        return replace(self, interval=ticks * tick)

    def set_back(
        self, next_at: float, anchor: float, now: float, seconds: float
    ) -> tuple[float | None, float]:
        """It keeps its pace."""
        anchor -= seconds
        return self._slot(self._number_at(next_at - seconds - self.interval / 2, anchor) + 1, anchor), anchor

    def describe_clock_change(self, change: ClockChange) -> str:
        return "This schedule counts real time, so its time of day shifts."

    def describe(self) -> str:
        pace = f"{format_duration(self.interval)} after each run ends"
        text = pace if self.after_finish else f"Every {format_duration(self.interval)}"
        return f"{text}, starting at once" if self.run_at_start else text

    def __str__(self) -> str:
        return f"every {format_duration(self.interval)}" + (" after finish" if self.after_finish else "")

    def _slot(self, number: int, anchor: float) -> float:
        if number == 0:
            return anchor  # Unrounded: it is the slot that `run_at_start` has already fired.
        return (_microseconds(anchor) + number * _microseconds(self.interval)) / MICROSECONDS

    def _number_at(self, instant: float, anchor: float) -> int:
        """The number of the last slot at or before `instant`."""
        if not SHORTEST_INTERVAL <= self.interval <= LONGEST:
            self.validate()
        # Floats blur a slot by microseconds, so take the nearest and then look at which side it is on.
        nearest = round((_microseconds(instant) - _microseconds(anchor)) / _microseconds(self.interval))
        return nearest if self._slot(nearest, anchor) <= instant else nearest - 1


class AtStart(Every, frozen=True):
    """This is a crontab's @reboot: it has a slot at each start of the supervisor, and no other."""

    interval: float = 1.0
    run_at_start: bool = True

    def next_after(self, dt: datetime) -> None:
        return None

    def first_slot(self, now: float) -> None:
        return None

    def next_slot(self, after: float, anchor: float) -> None:
        return None

    def _span_after(self, first: float, until: float, anchor: float, keep: int) -> Span:
        return NO_SLOTS

    def set_back(
        self, next_at: float, anchor: float, now: float, seconds: float
    ) -> tuple[float | None, float]:
        return next_at - seconds, anchor - seconds

    def describe(self) -> str:
        return "Each time the supervisor starts"

    def __str__(self) -> str:
        return "@reboot"


class Cron(Rule, frozen=True):
    """A cron expression fires in the zone `tz`, or else in that of the process that evaluates it."""

    expr: str
    tz: str | None = None

    @property
    def follows_wall_clock(self) -> bool:
        """Whether the minute or hour is a wildcard, so that it fires again in a repeated hour."""
        return cron_rule.pattern_of(self.expr).follows_wall_clock

    @property
    def own_zone(self) -> tzinfo:
        return zone(self.tz)

    def in_zone(self, name: str | None) -> Self:
        return self if self.tz or not name else replace(self, tz=name)

    def spread_by(self, *names: str) -> Self:
        return replace(self, expr=cron_rule.spread(self.expr, names))

    def carried_over(self, earlier: Rule | None, slot: float, now: float) -> float | None:
        if not self.tz or earlier != replace(self, tz=None):
            return None
        if self.has_slot(slot, now):
            return slot
        if self.follows_wall_clock:
            return self.next_slot(min(slot - 1, now), now)
        # The same reading of the new clock, so that no day has its slot twice or not at all.
        reading = datetime.fromtimestamp(slot, zone(None)).replace(tzinfo=self.own_zone)
        return self.next_slot(min(reading.replace(fold=fold).timestamp() for fold in (0, 1)) - 1, now)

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

    def _span_after(self, first: float, until: float, anchor: float, keep: int) -> Span:
        following = self.next_slot(first, anchor)
        if following is None or following > until:
            return NO_SLOTS
        start = ceil(following)
        stop = floor(until) + 1
        count, latest, exact = cron_rule.span(self.expr, zone(self.tz), start, stop, keep)
        return Span(count, list(latest), exact)

    def has_slot(self, slot: float, anchor: float) -> bool:
        return self.next_slot(slot - 1, anchor) == slot

    def set_back(
        self, next_at: float, anchor: float, now: float, seconds: float
    ) -> tuple[float | None, float]:
        return follow_clock_back(self, next_at, anchor, now, seconds, not self.follows_wall_clock)

    def describe_clock_change(self, change: ClockChange) -> str:
        # In UTC, instants are the readings of a clock that never changes.
        first, end = sorted((change.at + change.before, change.at + change.after))
        reading = Cron(self.expr, "UTC").next_slot(first - 1, 0)
        if reading is None or reading >= end:
            return "No slot falls in that time."
        is_forward = change.after > change.before
        if self.follows_wall_clock and is_forward:
            return "The schedule follows the clock, so it does not fire in the skipped time."
        if self.follows_wall_clock:
            return "The schedule follows the clock, so it fires on both passes of the repeated time."
        if is_forward:
            return f"There is no {_time_of_day(reading)} that day, so it fires once, at {_time_of_day(end)}."
        return f"{_time_of_day(reading)} comes twice that day, and it fires once, on the first pass."

    def describe(self) -> str:
        from .cron_rule.english import describe

        text = describe(cron_rule.pattern_of(self.expr))
        return f"{text} ({self.tz})" if self.tz else text

    def __str__(self) -> str:
        return f"cron {self.expr} {self.tz or ''}".rstrip()


class Daily(Cron, frozen=True):
    """This is a `Cron` that was written as a time of day, and prints as one."""

    def __str__(self) -> str:
        hour_first = reversed(self.expr.split()[:-3])
        return f"daily {':'.join(part.zfill(2) for part in hour_first)} {self.tz or ''}".rstrip()


class Once(Rule, frozen=True):
    """This schedule has a single slot."""

    at: float

    def validate(self) -> None:
        check_instant(self.at, "at")

    def next_after(self, dt: datetime) -> datetime | None:
        """The slot, in the zone of `dt`, if it is strictly later."""
        is_later = self.at > timestamp(dt, "next_after()'s argument")
        return datetime.fromtimestamp(self.at, dt.tzinfo) if is_later else None

    def first_slot(self, now: float) -> float | None:
        """The slot even if it has passed, so that it runs or is accounted for as missed."""
        return self.at

    def next_slot(self, after: float, anchor: float) -> float | None:
        return self.at if self.at > after else None

    def describe(self) -> str:
        return f"Once, at {self._instant()}"

    def __str__(self) -> str:
        return f"once {self._instant()}"

    def _instant(self) -> str:
        in_range = FIRST_INSTANT <= self.at <= LAST_INSTANT
        return datetime.fromtimestamp(self.at, UTC).isoformat() if in_range else str(self.at)


def follow_clock_back(
    rule: Rule, next_at: float | None, anchor: float, now: float, seconds: float, is_fixed: bool
) -> tuple[float | None, float]:
    """A rule that reads a clock repeats no slot, unless it would fall silent."""
    first = rule.next_slot(now, anchor)
    if first is None or (next_at is not None and first >= next_at):
        return next_at, anchor
    if is_fixed:
        would_fall_silent = seconds > _FIXED_CLOCK_STEP
    else:
        would_fall_silent = seconds > _WILDCARD_CLOCK_STEP and rule.next_slot(first, anchor) != next_at
    never_fired = rule.next_slot(anchor, anchor) == next_at
    if would_fall_silent or never_fired:
        return first, min(anchor, now)  # The slots from here on will count as fired.
    return next_at, anchor


def _microseconds(seconds: float) -> int:
    return round(seconds * MICROSECONDS)


def _time_of_day(reading: float) -> str:
    return f"{datetime.fromtimestamp(reading, UTC):%H:%M:%S}".removesuffix(":00")
