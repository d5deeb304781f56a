"""The timeline has a row for each job, with its past and coming slots in the cells of a time axis."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from typing import NamedTuple

from sched_jobs import AsyncClient
from sched_protocol.durations import DAY, HOUR, MINUTE
from sched_protocol.records import JobInfo, Reason, RunInfo, RunState, ScheduleInfo
from sched_protocol.requests import ListSchedules, ListSlots, Selector
from sched_protocol.schedules import Every, Schedule
from sched_protocol.schedules.calendars.stretches import just_before
from sched_protocol.schedules.rules import SHORTEST_INTERVAL
from sched_supervisor.formatting import local

from .queries import find_runs

MARKS = ("failed", "missed", "skipped", "cancelled", "running", "queued", "ran", "coming")
"""A cell shows the first of these that it holds."""
_MISSED: tuple[Reason, ...] = (
    "missed_while_down",
    "missed_while_paused",
    "missed_while_stalled",
    "missed_without_holidays",
)
_CHUNK = 200
_CHUNKS = 5
_SCHEDULES = 50
"""A row follows the rules of this many schedules, as each costs a step for every cell."""
_ROUNDING = SHORTEST_INTERVAL / 2
"""A slot and its datetime differ by less than this."""
_ALWAYS_SHOWN: tuple[RunState, ...] = ("failed", "skipped")
"""Runs in these states are looked for even if a job has too many runs to read them all."""


class Scale(NamedTuple):
    step: int
    """Seconds in a cell."""
    past: int
    """Cells before the present one."""
    tick: int
    """Seconds between labels."""
    form: str = "%H:%M"


SCALES = {
    "5m": Scale(5, 60, MINUTE),
    "1h": Scale(MINUTE, 60, 10 * MINUTE),
    "6h": Scale(6 * MINUTE, 60, HOUR),
    "24h": Scale(20 * MINUTE, 72, 4 * HOUR),
    "7d": Scale(3 * HOUR, 56, DAY, "%a %d"),
}


@dataclass
class Cell:
    start: float
    ahead: bool
    tick: str
    unread: bool = False
    """Whether it is older than the runs that were fetched, so that only failures and skips are known."""
    counts: Counter[str] = field(default_factory=Counter)
    runs: dict[str, int] = field(default_factory=dict)
    """The id of one run for each mark, to link to."""

    @property
    def mark(self) -> str | None:
        return next((mark for mark in MARKS if mark in self.counts), None)

    @property
    def tip(self) -> str:
        counts = self.counts
        parts = [mark if mark == "coming" else f"{counts[mark]:,} {mark}" for mark in MARKS if mark in counts]
        return f"{local(self.start, '%a %H:%M:%S')}: {', '.join(parts)}"


class Axis:
    def __init__(self, scale: Scale, now: float) -> None:
        self._scale = scale
        self._now = now
        self._offset = time.localtime(now).tm_gmtoff
        present = (now + self._offset) // scale.step * scale.step - self._offset
        self.start = present - scale.past * scale.step
        self._starts = [self.start + index * scale.step for index in range(scale.past * 5 // 4 + 1)]

    def cells(self) -> list[Cell]:
        return [Cell(start, start > self._now, self._tick(start)) for start in self._starts]

    def row(
        self,
        runs: Iterable[RunInfo],
        schedules: Iterable[ScheduleInfo],
        coming: Iterable[datetime],
        read_from: float,
    ) -> list[Cell]:
        by_name = {schedule.name: schedule for schedule in schedules}
        cells = self.cells()
        for cell in cells:
            cell.unread = cell.start + self._scale.step <= read_from
        for run in runs:
            mark = _mark(run)
            for index, slots in self._slots_by_cell(run, by_name.get(run.schedule or "")):
                cells[index].counts[mark] += slots
                cells[index].runs.setdefault(mark, run.id)
        for slot in coming:
            if (index := max(self._index(slot.timestamp()), self._scale.past)) < len(cells):
                cells[index].counts["coming"] += 1
        return cells

    def _tick(self, start: float) -> str:
        """The label under a cell, which only those at round times have."""
        return "" if (start + self._offset) % self._scale.tick else local(start, self._scale.form)

    def _index(self, instant: float) -> int:
        return int((instant - self.start) // self._scale.step)

    def _slots_by_cell(self, run: RunInfo, schedule: ScheduleInfo | None) -> Iterator[tuple[int, int]]:
        """The cells of a run, with its slots in each."""
        first = (run.scheduled_for or run.due_at).timestamp()
        last = run.last_slot.timestamp() if run.last_slot and run.slots > 1 else first
        if last <= first:
            if 0 <= self._index(first) < len(self._starts):
                yield self._index(first), run.slots
            return
        rule, anchor = _rule_of_range(schedule, first, last, run.slots)
        for index in range(max(self._index(first), 0), min(self._index(last) + 1, len(self._starts))):
            start = self._starts[index]
            slot = rule.next_slot(max(just_before(start), first - _ROUNDING), anchor)
            until = min(just_before(start + self._scale.step), last + _ROUNDING)
            if slot is not None and slot <= until:
                yield index, rule.span(slot, until, anchor, 0).count

    def slots_request(self, job: str) -> ListSlots:
        """The request for one slot in each cell from the present one on."""
        ahead = self._starts[self._scale.past :]
        return ListSlots(job, len(ahead), grid=(ahead[0], self._scale.step))


async def fitting_scale(client: AsyncClient, job: str) -> str:
    """The shortest scale that shows about ten of the job's slots."""
    if not (slots := await client.next(job, 11)):
        return "1h"
    gap = (slots[-1] - slots[0]).total_seconds() / max(len(slots) - 1, 1) or HOUR
    return next((name for name, scale in SCALES.items() if scale.step * scale.past >= 10 * gap), "7d")


async def fetch_row(client: AsyncClient, axis: Axis, job: JobInfo) -> list[Cell]:
    runs, complete = await _runs_since(client, Selector(job=job.name), axis.start)
    read_from = axis.start
    if runs and not complete:
        oldest = runs[-1]
        read_from = oldest.enqueued_at.timestamp()
        for state in _ALWAYS_SHOWN:
            if job.runs[state]:
                selector = Selector(job=job.name, state=state)
                older, _ = await _runs_since(client, selector, axis.start, oldest.id)
                runs += older
    coming = [] if job.state == "paused" else (await client.request(axis.slots_request(job.name))).slots
    has_ranges = any(run.slots > 1 for run in runs)
    schedules = await client.request(ListSchedules(job.name, limit=_SCHEDULES)) if has_ranges else []
    return axis.row(runs, schedules, [slot.at for slot in coming], read_from)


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


def _rule_of_range(
    schedule: ScheduleInfo | None, first: float, last: float, slots: int
) -> tuple[Schedule, float]:
    """The rule and anchor that place a range's slots. If those are not known, the slots are evenly spaced."""
    if schedule and (rule := schedule.rule):
        anchor = schedule.anchor.timestamp()
        with suppress(ValueError):  # Its zone or its holidays may be unknown.
            ends = [(end, rule.next_slot(end - _ROUNDING, anchor) or inf) for end in (first, last)]
            if all(slot < end + _ROUNDING for end, slot in ends):
                return rule, anchor
    return Every(max((last - first) / (slots - 1), SHORTEST_INTERVAL)), first


def _mark(run: RunInfo) -> str:
    if run.reason in _MISSED:
        return "missed"
    return "ran" if run.state == "succeeded" else run.state
