"""A calendar wraps an interval or a cron rule, and leaves out days, bounds it in time or adds jitter."""

from collections.abc import Iterator
from datetime import date, datetime, tzinfo
from math import inf
from typing import NamedTuple, Self

from msgspec.structs import replace

from sched_protocol.durations import DAY, HOUR, YEAR, format_duration, seconds, timestamp
from sched_protocol.schedules.cron_rule import CALENDAR_CYCLE, HORIZON, PRESENT_RULES, pattern_of
from sched_protocol.schedules.rules import (
    NO_SLOTS,
    SHORTEST_INTERVAL,
    Cron,
    Daily,
    Every,
    Rule,
    Span,
    follow_clock_back,
)
from sched_protocol.schedules.zones import FIRST_INSTANT, LAST_INSTANT, ClockChange, check_instant, zone

from .days import DaysOff, UnknownHolidays
from .stretches import Days, Shift, Stretch, just_after, just_before, on_every_day, span_of

_EARLIEST = FIRST_INSTANT + 2 * YEAR
_LATEST = LAST_INSTANT - 2 * YEAR
"""These leave room to look for the days to which slots move."""
_OFFSETS = [f"Etc/GMT{hours:+}" for hours in range(-14, 13)]
_ROUNDING = SHORTEST_INTERVAL / 2


class LeftOut(NamedTuple):
    day: date
    reason: str
    moved_to: date | None


class Calendar(Rule, frozen=True, omit_defaults=True):
    """It has a tag of its own, so that an earlier release refuses it rather than fire on its days off."""

    rule: Every | Cron | Daily
    tz: str | None = None
    """The zone of its days, which is also that of a cron rule."""
    skip: DaysOff | None = None
    shift: Shift | None = None
    start: float | None = None
    end: float | None = None
    jitter: float = 0.0
    """A slot's run is delayed by up to this long. The slots themselves know nothing of it."""

    @property
    def plain(self) -> Every | Cron:
        return self.rule

    @property
    def longest_delay(self) -> float:
        return self.jitter

    @property
    def counts_real_time(self) -> bool:
        return isinstance(self.rule, Every) and (self.start is None or self.rule.after_finish)

    @property
    def fires_at_start(self) -> bool:
        return self.rule.fires_at_start

    @property
    def counts_from_finish(self) -> bool:
        return self.rule.counts_from_finish

    @property
    def own_zone(self) -> tzinfo | None:
        return zone(self.tz) if self.tz or self._needs_zone else None

    def in_zone(self, name: str | None) -> Self:
        if self.tz or not (name and self._needs_zone):
            return self
        return replace(self, tz=name, rule=self.rule.in_zone(name))

    def spread_by(self, *names: str) -> Self:
        """It raises ValueError if the values that are chosen leave no slot."""
        spread = replace(self, rule=self.rule.spread_by(*names))
        if spread != self:
            spread._check_for_a_slot()
        return spread

    def rounded_up(self, tick: float) -> Self:
        return replace(self, rule=self.rule.rounded_up(tick))

    def why_unknown(self) -> str | None:
        """Why this process cannot look up its holidays, if it cannot."""
        try:
            for place in self.skip.holidays if self.skip else ():
                place.validate()
        except UnknownHolidays as error:
            return str(error)
        return None

    def without_holidays(self) -> Self:
        return replace(self, skip=replace(self.skip, holidays=())) if self.skip else self

    def carried_over(self, earlier: Rule | None, slot: float, now: float) -> float | None:
        if not isinstance(earlier, Calendar) or earlier == self or earlier.in_zone(self.tz) != self:
            return None
        # A slot that was shifted is on a day that the rule itself does not name.
        moved = self._times.carried_over(earlier._times, slot, now)
        return None if moved is None else self.next_slot(just_before(moved), now)

    def validate(self) -> None:
        self.rule.validate()
        zone(self.tz or "UTC")
        seconds(self.jitter, "jitter")
        for field, instant in ("start", self.start), ("end", self.end):
            check_instant(instant or 0, field)
        if self.start is not None and self.end is not None and self.end < self.start:
            raise ValueError("end is before start, which leaves no slot")
        if self.shift and not self.skip:
            raise ValueError("shift moves the slots of the days in skip, so it needs skip")
        if self.shift and self.counts_from_finish:
            raise ValueError(
                "shift cannot go with after_finish, whose next run already waits for an open day"
            )
        if self.skip:
            self.skip.validate()
        self._check_for_a_slot()

    def next_after(self, dt: datetime) -> datetime | None:
        """The first slot strictly later than an aware datetime. An interval with no start counts from it."""
        after = timestamp(dt, "next_after()'s argument")
        slot = self.next_slot(after, after)
        return None if slot is None else datetime.fromtimestamp(slot, self.own_zone or dt.tzinfo)

    def first_slot(self, now: float) -> float | None:
        if self.fires_at_start and not self.excludes(now):
            return now
        return self.next_slot(just_before(now) if now == self.start else now, now)

    def next_slot(self, after: float, anchor: float) -> float | None:
        start, stop = self._bounded(just_after(after), inf)
        if start >= stop:
            return None
        if not self.skip:
            return self._source(anchor).within(start, stop).first()
        interval = self.rule.interval if isinstance(self.rule, Every) else 0
        return self._days(anchor).first_slot(start, min(stop, start + interval + HORIZON))

    def _span_after(self, first: float, until: float, anchor: float, keep: int) -> Span:
        start, stop = self._bounded(just_after(first), just_after(until))
        if start >= stop:
            return NO_SLOTS
        if not self.skip:
            return self._source(anchor).within(start, stop).span(keep)
        counted = max(start, stop - CALENDAR_CYCLE)
        span = span_of(self._days(anchor).stretches(counted, stop), keep)
        if counted == start:
            return span
        return Span(round(span.count * (stop - start) / CALENDAR_CYCLE), span.latest, exact=False)

    def excludes(self, instant: float) -> str | None:
        if self.start is not None and instant < self.start:
            return "it is before the schedule's start"
        if self.end is not None and instant > self.end:
            return "it is after the schedule's end"
        if self.skip and (reason := (days := self._days(instant)).reason(days.day_of(instant))):
            return f"its day is {reason}"
        return None

    def left_out(self, after: float, until: float, anchor: float) -> Iterator[LeftOut]:
        """The days off that would have had a slot in that time, or whose slots move into it."""
        start, stop = self._bounded(just_after(after), just_after(until))
        days = self._days(anchor)
        for day in days.days_off(start, stop) if self.skip and start < stop else ():
            landing = days.landing(day)
            moved_to = None if landing is None else date.fromordinal(landing)
            yield LeftOut(date.fromordinal(day), days.reason(day) or "", moved_to)

    def has_slot(self, slot: float, anchor: float) -> bool:
        return self._times.has_slot(slot, anchor)

    def set_back(
        self, next_at: float | None, anchor: float, now: float, seconds: float
    ) -> tuple[float | None, float]:
        """With no `next_at` it had ended, and the new clock may show a time before its end."""
        if not self.counts_real_time:
            is_fixed = isinstance(self.rule, Cron) and not self.rule.follows_wall_clock
            return follow_clock_back(self, next_at, anchor, now, seconds, is_fixed)
        # It keeps its pace, but the days off that lay ahead of it may no longer do so.
        overdue = inf if next_at is None else next_at - seconds - _ROUNDING
        return self.next_slot(min(overdue, now + _ROUNDING), anchor - seconds), anchor - seconds

    def describe_clock_change(self, change: ClockChange) -> str | None:
        step = abs(change.after - change.before)
        start, stop = self._bounded(change.at - step, change.at + step)
        if start >= stop or self.why_unknown():
            return None
        if isinstance(self.rule, Every):
            return self.rule.describe_clock_change(change)
        if self.excludes(start) and self.excludes(change.at):
            return "That day is left out."
        # The day may have received the slots of another.
        slot = self.next_slot(just_before(start), change.at)
        return (self._times if slot is not None and slot < stop else self.rule).describe_clock_change(change)

    def describe(self) -> str:
        return ", ".join([self.rule.describe(), *self._clauses()])

    def __str__(self) -> str:
        return ", ".join([str(self.rule), *self._clauses()])

    def _clauses(self) -> Iterator[str]:
        if self.skip:
            in_zone = f" ({self.tz})" if self.tz and isinstance(self.rule, Every) else ""
            moved = f" (moved to the {self.shift} open day)" if self.shift else ""
            yield f"except {self.skip}{in_zone}{moved}"
        for word, instant in ("from", self.start), ("until", self.end):
            if instant is not None:
                yield f"{word} {self._shown(instant)}"
        if self.jitter:
            yield f"delayed by up to {format_duration(self.jitter)}"

    def _shown(self, instant: float) -> str:
        try:
            return datetime.fromtimestamp(check_instant(instant, ""), zone(self.tz or "UTC")).isoformat()
        except ValueError:  # A bad stored row must still be listed.
            return str(instant)

    @property
    def _needs_zone(self) -> bool:
        return bool(self.skip) or isinstance(self.rule, Cron)

    @property
    def _times(self) -> Every | Cron:
        """The plain rule that has all the slots that this one can have."""
        return on_every_day(self.rule) if self.shift and isinstance(self.rule, Cron) else self.rule

    def _source(self, anchor: float) -> Stretch:
        if self.start is None or isinstance(self.rule, Cron):
            return Stretch(self.rule, anchor, FIRST_INSTANT, LAST_INSTANT)
        # An interval with a start counts from that, whenever it was stored.
        anchor = max(anchor, self.start) if self.rule.after_finish else self.start
        return Stretch(self.rule, anchor, self.start, LAST_INSTANT)

    def _days(self, anchor: float) -> Days:
        return Days(self._source(anchor), zone(self.tz), self.skip or DaysOff(), self.shift)

    def _bounded(self, start: float, stop: float) -> tuple[float, float]:
        start = max(start, _EARLIEST, -inf if self.start is None else self.start)
        return start, min(stop, _LATEST, inf if self.end is None else just_after(self.end))

    def _check_for_a_slot(self) -> None:
        if isinstance(self.rule, Cron) and pattern_of(self.rule.expr).is_example:
            return  # It is checked once a job's name has chosen its values.
        probe = self
        if isinstance(self.rule, Every) and self.counts_real_time:
            if self.skip and self.skip.weekdays and not self.shift and self.rule.interval % (7 * DAY) == 0:
                raise ValueError(
                    "an interval of whole weeks stays on one weekday, so skip would take all of its slots "
                    "or none, by the day on which it begins: use cron(), or give it a start"
                )
            probe = replace(probe, rule=Every(HOUR))  # Its anchor is not known, so any open day will do.
        # It reads no clock, so that code which booted once still boots after its `end`.
        earliest = min(PRESENT_RULES, inf if self.end is None else self.end - HORIZON)
        after = just_before(earliest if self.start is None else self.start)
        # The local zone that counts is the supervisor's, so between close bounds any zone's slot will do.
        zones = _OFFSETS if self.end is not None and self.end - after < YEAR else ["UTC"]
        if all(each.next_slot(after, after) is None for each in {*map(probe.in_zone, zones)}):
            raise ValueError(f"the schedule has no slot: {self}")
