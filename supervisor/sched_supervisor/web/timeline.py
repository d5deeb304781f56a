"""The timeline has a row for each job, with its past and coming slots in the cells of a time axis."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import tzinfo
from math import inf
from operator import attrgetter
from typing import NamedTuple

from sched_jobs import AsyncClient
from sched_protocol.durations import HOUR
from sched_protocol.records import Explanation, RunInfo, RunState, ScheduleInfo
from sched_protocol.requests import FindSchedules, Selector
from sched_protocol.schedules import Schedule
from sched_protocol.schedules.calendars.stretches import just_before
from sched_protocol.schedules.rules import SHORTEST_INTERVAL
from sched_supervisor.formatting import local, shown_state
from sched_supervisor.outlook import Outlooks, time_in

from .axis import SCALES, Axis
from .queries import find_runs

MARKS = ("failed", "missed", "skipped", "held", "cancelled", "running", "queued", "ran", "backfill", "coming")
"""A cell shows the first of these that it holds."""
_CHUNK = 200
_CHUNKS = 5
_SCHEDULES = 50
"""A row follows the rules of this many schedules, as each costs a step for every cell."""
_ROUNDING = SHORTEST_INTERVAL / 2
"""A slot and its datetime differ by less than this."""
_ALWAYS_SHOWN: tuple[RunState, ...] = ("failed", "skipped")
"""Runs in these states are looked for even if a job has too many runs to read them all."""


class Slots(NamedTuple):
    """These slots have the same mark, and lie in one cell or in neighbouring ones."""

    mark: str
    first: float
    last: float
    total: int = 1
    run: int | None = None
    """The newest of their runs, to link to."""
    zone: tzinfo | None = None
    """The zone of their schedules, if they share one."""

    def joined(self, other: "Slots | None") -> "Slots":
        if other is None:
            return self
        run = max(self.run or 0, other.run or 0) or None
        first, last = min(self.first, other.first), max(self.last, other.last)
        return Slots(
            self.mark,
            first,
            last,
            self.total + other.total,
            run,
            self.zone if self.zone == other.zone else None,
        )

    @property
    def times(self) -> str:
        first, last = (local(instant, "%a %d %H:%M:%S") for instant in (self.first, self.last))
        day = local(self.first, "%a %d ")
        own = time_in(self.zone, self.first)
        if first == last:
            return f"{first} ({own})" if own else first
        return f"{first} to {last.removeprefix(day)}" + (f" (from {own})" if own else "")


@dataclass
class Cell:
    slots: dict[str, Slots] = field(default_factory=dict)
    is_partial: bool = False
    """It may have more slots than are known."""

    @property
    def marked(self) -> list[Slots]:
        return [self.slots[mark] for mark in MARKS if mark in self.slots]


class Row:
    def __init__(self, axis: Axis) -> None:
        self._axis = axis
        self.cells = [Cell() for _ in axis.labels]
        self.is_clock_set_back = False
        """Slots that have passed lie in the future of the present clock, where they are not drawn."""

    def add_run(self, run: RunInfo, schedule: ScheduleInfo | None = None, zone: tzinfo | None = None) -> None:
        if run.scheduled_for is None:  # It was enqueued, and stands for no slot.
            return
        first = run.scheduled_for.timestamp()
        last = run.last_slot.timestamp() if run.last_slot else first
        mark = _mark(run)
        if run.slots > 2 and (found := _rule_of_range(schedule, first, last, run.slots)):
            self._add_slots(Slots(mark, first - _ROUNDING, last + _ROUNDING, run=run.id, zone=zone), *found)
            return
        for slot in {first, last}:
            self._add(Slots(mark, slot, slot, run=run.id, zone=zone))
        if run.slots > 2:  # The rule has changed, so only the ends of the range are known.
            self.mark_partial(first, last)

    def add_schedule(self, schedule: ScheduleInfo, is_held: bool, zone: tzinfo | None = None) -> None:
        """Add the slots that are not in the history yet: those that come, or that have passed in a hold."""
        if (rule := schedule.rule) and schedule.next_at:
            first = schedule.next_at.timestamp()
            mark, last = ("held", self._axis.now) if is_held else ("coming", self._axis.end)
            if first <= last:
                self._add(Slots(mark, first, first, zone=zone))
            if not rule.counts_from_finish:
                with suppress(ValueError):  # Its zone or its holidays may be unknown.
                    self._add_slots(
                        Slots(mark, first + _ROUNDING, last, zone=zone), rule, schedule.anchor.timestamp()
                    )

    def mark_partial(self, start: float, end: float) -> None:
        for index in self._indexes(start, end):
            self.cells[index].is_partial = True

    def in_words(self) -> list[Slots]:
        """The marks in the order of time, with those of neighbouring cells joined."""
        groups: list[Slots] = []
        growing: dict[str, Slots] = {}
        for cell in [*self.cells, Cell()]:
            groups += [slots for mark, slots in growing.items() if mark not in cell.slots]
            growing = {mark: slots.joined(growing.get(mark)) for mark, slots in cell.slots.items()}
        return sorted(groups, key=attrgetter("first"))

    def _add_slots(self, between: Slots, rule: Schedule, anchor: float) -> None:
        edges = self._axis.edges
        for index in self._indexes(between.first, between.last):
            slot = rule.next_slot(max(just_before(edges[index]), between.first), anchor)
            until = min(just_before(edges[index + 1]), between.last)
            if slot is not None and slot <= until:
                span = rule.span(slot, until, anchor, 1)
                self._add(between._replace(first=slot, last=span.latest[-1], total=span.count))

    def _add(self, slots: Slots) -> None:
        index = self._axis.index(slots.first)
        if slots.mark != "coming" and index > self._axis.present:
            self.is_clock_set_back |= slots.first > self._axis.edges[self._axis.present + 2]
        elif 0 <= index < len(self.cells):
            known = self.cells[index].slots
            known[slots.mark] = slots.joined(known.get(slots.mark))

    def _indexes(self, start: float, end: float) -> range:
        return range(max(self._axis.index(start), 0), min(self._axis.index(end) + 1, len(self.cells)))


def fitting_scale(schedules: Iterable[ScheduleInfo]) -> str:
    """The shortest scale that shows about ten slots of the most frequent of these schedules."""
    gap = min(_intervals(schedules), default=None) or HOUR / 10
    return next((name for name, scale in SCALES.items() if scale.step * scale.past >= 10 * gap), "7d")


async def fetch_row(client: AsyncClient, axis: Axis, why: Explanation, outlooks: Outlooks) -> Row:
    job = why.job
    row = Row(axis)
    runs, is_complete = await _runs_since(client, Selector(job=job.name), axis.start)
    if not is_complete:
        oldest = runs[-1] if runs else None
        row.mark_partial(-inf, oldest.enqueued_at.timestamp() if oldest else axis.now)
        for state in filter(job.runs.get, _ALWAYS_SHOWN):
            selector = Selector(job=job.name, state=state)
            runs += (await _runs_since(client, selector, axis.start, oldest.id if oldest else None))[0]
    schedules = {schedule.name: schedule for schedule in why.schedules}
    with_ranges = dict.fromkeys(run.schedule or "" for run in runs if run.slots > 2)
    if names := tuple(name for name in with_ranges if name not in schedules)[:_SCHEDULES]:
        found = await client.request(FindSchedules(job.name, names=names))
        schedules |= {schedule.name: schedule for schedule in found.schedules}
    zones = {name: outlooks.zone_of(schedule) for name, schedule in schedules.items()}
    for run in runs:
        row.add_run(run, schedules.get(run.schedule or ""), zones.get(run.schedule or ""))
    for schedule in why.schedules:
        row.add_schedule(schedule, outlooks.of_schedule(job, schedule).is_held, zones[schedule.name])
    last = why.schedules[-1] if job.schedules > len(why.schedules) > 0 else None
    if last and last.next_at and not last.paused:  # Schedules that were not read have slots from then on.
        row.mark_partial(last.next_at.timestamp(), axis.now if outlooks.pause_of(job) else inf)
    return row


async def _runs_since(
    client: AsyncClient, selector: Selector, start: float, before: int | None = None
) -> tuple[list[RunInfo], bool]:
    """Reads a little past `start`, since a range of skipped slots can begin long before it ends."""
    runs: list[RunInfo] = []
    for _ in range(_CHUNKS):
        chunk = await find_runs(client, selector, _CHUNK, before)
        runs += chunk.runs
        before = chunk.cursor
        if before is None or (runs and runs[-1].enqueued_at.timestamp() < start):
            return runs, True
    return runs, False


def _intervals(schedules: Iterable[ScheduleInfo]) -> Iterator[float]:
    """The mean time between each schedule's next ten slots, or between as many as it has."""
    for schedule in schedules:
        if (rule := schedule.rule) and schedule.next_at:
            slots = [schedule.next_at.timestamp() + _ROUNDING]
            with suppress(ValueError):
                while len(slots) <= 10 and (slot := rule.next_slot(slots[-1], schedule.anchor.timestamp())):
                    slots.append(slot)
            yield (slots[-1] - slots[0]) / (len(slots) - 1) if len(slots) > 1 else inf


def _rule_of_range(
    schedule: ScheduleInfo | None, first: float, last: float, slots: int
) -> tuple[Schedule, float] | None:
    """The rule and the anchor that give this many slots from `first` to `last`, if the schedule's do."""
    if schedule and (rule := schedule.rule):
        # A clock step moves the anchor of an interval, whose slots can be counted from any one of them.
        for anchor in schedule.anchor.timestamp(), first:
            with suppress(ValueError):  # Its zone or its holidays may be unknown.
                start = rule.next_slot(first - _ROUNDING, anchor)
                if start is not None and start < first + _ROUNDING:
                    span = rule.span(start, last + _ROUNDING, anchor, 1)
                    has_same_end = span.latest and span.latest[-1] > last - _ROUNDING
                    if has_same_end and (span.count == slots or not span.exact):
                        return rule, anchor
    return None


def _mark(run: RunInfo) -> str:
    if run.is_backfill:
        return "backfill"
    state = shown_state(run)
    return {"succeeded": "ran", "stopping": "running"}.get(state, state)
