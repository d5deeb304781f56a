"""A calendar's slots are found a stretch of time at once, so that a busy day costs no more than a quiet one.

Days are ordinals here, as `date.toordinal` gives them. A day that is not off is open.
"""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, tzinfo
from functools import lru_cache
from math import inf, nextafter
from typing import Literal, NamedTuple

from msgspec.structs import replace

from sched_protocol.durations import DAY
from sched_protocol.schedules.cron_rule import pattern_of
from sched_protocol.schedules.cron_rule.syntax import MACROS
from sched_protocol.schedules.rules import MICROSECONDS, NO_SLOTS, Cron, Every, Span

from .days import DaysOff

Shift = Literal["previous", "next"]

_STEP = {None: 0, "previous": -1, "next": 1}
_FARTHEST_SHIFT = 366
"""A slot that would have to move by more days than this is dropped."""


class Stretch(NamedTuple):
    """This stands for the slots of a plain rule from `start` to just before `stop`."""

    rule: Every | Cron
    anchor: float
    start: float
    stop: float

    def first(self) -> float | None:
        slot = self.rule.next_slot(just_before(self.start), self.anchor)
        return slot if slot is not None and slot < self.stop else None

    def span(self, keep: int) -> Span:
        if (first := self.first()) is None:
            return NO_SLOTS
        return self.rule.span(first, just_before(self.stop), self.anchor, keep)

    def within(self, start: float, stop: float) -> "Stretch":
        return Stretch(self.rule, self.anchor, max(self.start, start), min(self.stop, stop))


class Days:
    """This cuts the slots of `source` into days, and drops or moves those of the days off."""

    def __init__(self, source: Stretch, tz: tzinfo, off: DaysOff, shift: Shift | None) -> None:
        self._source = source
        self._tz = tz
        self._off = off
        self._step = _STEP[shift]

    def day_of(self, instant: float) -> int:
        day = datetime.fromtimestamp(instant, self._tz).toordinal()
        if instant < self._start_of(day):
            return day - 1
        # Some clocks have gone back across midnight. The new day has begun all the same.
        return day + 1 if instant >= self._start_of(day + 1) else day

    def reason(self, day: int) -> str | None:
        return self._off.reason(date.fromordinal(day))

    def first_slot(self, start: float, stop: float) -> float | None:
        day = self.day_of(start)
        while self._start_of(day) < stop:
            # This leaps over the days on which no slot can land.
            coming = self._source.within(self._start_of(self._margin(day)), inf).first()
            if coming is None:
                return None
            day = max(day, self._margin(self.day_of(coming)))
            firsts = [each.within(start, stop).first() for each in self._of_day(day)]
            if slots := [slot for slot in firsts if slot is not None]:
                return min(slots)
            day = self._nearest_open(day, 1) or day + _FARTHEST_SHIFT
        return None

    def stretches(self, start: float, stop: float) -> list[Stretch]:
        """They hold each slot from `start` to just before `stop` once."""
        days = range(self.day_of(start), self.day_of(stop) + 1)
        return _merged(each.within(start, stop) for day in days for each in self._of_day(day))

    def days_off(self, start: float, stop: float) -> Iterator[int]:
        """The days off that would have had a slot in that time, or whose slots move into it."""
        if self._step > 0 and self.reason(day := self.day_of(start)):
            start = self._start_of((self._nearest_open(day, -1) or day - 1) + 1)
        while (slot := self._source.within(start, inf).first()) is not None:
            day = self.day_of(slot)
            if slot >= stop and (self._step >= 0 or self._start_of(self.landing(day) or day) >= stop):
                return
            if self.reason(day):
                yield day
            elif slot >= stop:
                return
            start = self._start_of(day + 1)

    def landing(self, day: int) -> int | None:
        """The open day to which the slots of a day off move."""
        return self._nearest_open(day, self._step) if self._step else None

    def _start_of(self, day: int) -> float:
        """If the clocks skip the end of a day, its last slot fires at midnight and is still that day's."""
        midnight, rule = _midnight(self._tz, day), self._source.rule
        if isinstance(rule, Cron) and _follows_gap(self._tz, day):
            times = pattern_of(rule.expr)
            if times.hours[0] or times.minutes[0] or times.seconds[0]:
                return just_after(midnight)
        return midnight

    def _nearest_open(self, day: int, step: int) -> int | None:
        others = range(day + step, day + step * (_FARTHEST_SHIFT + 1), step)
        return next((other for other in others if not self.reason(other)), None)

    def _margin(self, day: int) -> int:
        """No slot moves between a day before the result and one from `day` on.

        The two spare days are for an interval's slot, which a short day can carry over an open one.
        """
        if not self._step:
            return day
        return (self._nearest_open(day - 2, -1) or day - _FARTHEST_SHIFT) - 1

    def _of_day(self, day: int) -> list[Stretch]:
        if self.reason(day):
            return []
        start, stop = self._start_of(day), self._start_of(day + 1)
        own = self._source.within(start, stop)
        if not self._step:
            return [own]
        if isinstance(own.rule, Every):
            return [own, *self._moved_onto(own.rule, start, stop)]
        # All of a cron's days have the same times, so a day that receives slots fires as if it matched.
        neighbour = self._nearest_open(day, -self._step) or day - self._step * (_FARTHEST_SHIFT + 1)
        first, last = sorted((day, neighbour))
        off = self._source.within(self._start_of(first + 1), self._start_of(last))
        return [own if off.first() is None else own._replace(rule=on_every_day(own.rule))]

    def _moved_onto(self, rule: Every, start: float, stop: float) -> Iterator[Stretch]:
        """An interval is real time, so its slots move by 24 hours at once until they are on an open day."""
        parts = [(start, stop)]
        for days in range(1, _FARTHEST_SHIFT + 1):
            back = self._step * DAY
            if not (parts := [part for a, b in parts for part in self._parts_off(a - back, b - back)]):
                return
            # Slots that fall on the same instants get the same anchor, and so are merged.
            phase = days * back * MICROSECONDS % round(rule.interval * MICROSECONDS) / MICROSECONDS
            for part in parts:
                _, anchor, first, last = self._source.within(*part)
                yield Stretch(rule, anchor + phase, first + days * back, last + days * back)

    def _parts_off(self, start: float, stop: float) -> Iterator[tuple[float, float]]:
        for day in range(self.day_of(start), self.day_of(just_before(stop)) + 1):
            if self.reason(day):
                yield max(start, self._start_of(day)), min(stop, self._start_of(day + 1))


def just_before(instant: float) -> float:
    return nextafter(instant, -inf)


def just_after(instant: float) -> float:
    return nextafter(instant, inf)


@lru_cache(maxsize=1024)
def on_every_day(rule: Cron) -> Cron:
    times = MACROS.get(rule.expr.lower(), rule.expr).split()[:-3]
    return replace(rule, expr=" ".join([*times, "* * *"]))


def span_of(stretches: list[Stretch], keep: int) -> Span:
    latest: list[float] = []
    for stretch in sorted(stretches, key=lambda each: -each.stop) if keep else ():
        if len(latest) == keep and stretch.stop <= latest[0]:
            break
        latest = sorted(latest + stretch.span(keep).latest)[-keep:]
    return Span(sum(stretch.span(0).count for stretch in stretches), latest, exact=True)


def _merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    """Join those of one rule and anchor that touch or overlap."""
    merged: list[Stretch] = []
    for each in sorted(stretches, key=lambda each: (each.anchor, each.start)):
        if each.start >= each.stop:
            continue
        if merged and merged[-1][:2] == each[:2] and each.start <= merged[-1].stop:
            merged[-1] = merged[-1]._replace(stop=max(merged[-1].stop, each.stop))
        else:
            merged.append(each)
    return merged


@lru_cache(maxsize=16_384)
def _midnight(tz: tzinfo, day: int) -> float:
    return datetime.fromordinal(day).replace(tzinfo=tz).timestamp()


@lru_cache(maxsize=16_384)
def _follows_gap(tz: tzinfo, day: int) -> bool:
    """Whether the clocks skip the end of the day before."""
    last_reading = datetime.fromtimestamp(_midnight(tz, day) - 1, tz).replace(tzinfo=None)
    return (datetime.fromordinal(day) - last_reading).total_seconds() > 1
