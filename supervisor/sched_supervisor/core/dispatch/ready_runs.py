"""One round of dispatch fetches the ready runs from the store in their order, within its bounds."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from math import inf
from operator import attrgetter
from typing import NamedTuple

from sched_protocol.jobs import Sharing
from sched_protocol.limits import MIB
from sched_supervisor.core.model import Gate, Lane, Rank, RunRecord
from sched_supervisor.core.retention.space import DiskSpace
from sched_supervisor.core.state import State
from sched_supervisor.core.state.limits import UNLIMITED
from sched_supervisor.core.state.order import Candidate
from sched_supervisor.core.state.workers import WorkerRecord

from .durations import Durations
from .take import Take

ROUND_READS = 64
"""Each is a round trip to the store: for the first runs of lanes, or for arguments that are stored apart."""
LOCAL_ROUND_READS = 1024
"""A file answers each in microseconds."""
ROUND_ROWS = 4096
ROUND_BYTES = 8 * MIB
ROUND_STEPS = 10_000
"""Setting a lane aside, or drawing from it, takes a step."""
_FETCH_RUNS = 1024
_rank_of = attrgetter("rank")


@dataclass(slots=True)
class _Read:
    """These are a lane's first runs. In the store, those that are taken stay ready until the round ends."""

    runs: list[RunRecord] = field(default_factory=list)
    taken: int = 0
    exhausted: bool = False


class Fetched(NamedTuple):
    runs: list[RunRecord]
    sharing: Sharing
    size: int
    """Their arguments take this many bytes."""


class ReadyRuns:
    """This reads ready runs for one round. It is spent at any bound, which the last fetch may pass."""

    def __init__(self, state: State, durations: Durations, space: DiskSpace) -> None:
        self._run_store = state.store.runs
        self._lane_store = state.store.lanes
        self._workflows = state.store.workflows
        self._workflow_logs = state.workflow_logs
        self._expiry = state.expiry
        self._lanes = state.lanes
        self._catalog = state.catalog
        self._limits = state.limits
        self._clock = state.clock
        self._durations = durations
        self._space = space
        self._reads: defaultdict[Lane, _Read] = defaultdict(_Read)
        self._reads_left = ROUND_READS if self._run_store.is_remote else LOCAL_ROUND_READS
        self._rows_left = ROUND_ROWS
        self._bytes_left = ROUND_BYTES
        self._steps_left = ROUND_STEPS
        self.begun: set[WorkerRecord] = set()
        """The idle workers that this round has given runs."""

    @property
    def is_spent(self) -> bool:
        return min(self._reads_left, self._rows_left, self._bytes_left, self._steps_left) <= 0

    def first(self, worker: WorkerRecord, sharings: Collection[Sharing]) -> Candidate | None:
        """The worker's next lane that no pause, limit or lack of room holds."""
        while worker.kind and (first := self._lanes.order.first(worker.kind, sharings)) and not self.is_spent:
            lane = first.entry.lane
            if (lane.queue, "ready") not in self._run_store.counts.by_job.get(lane.job, ()):
                self._lanes.move_head(first.entry, None)  # The counts show that its runs have gone.
            elif gate := self._closed_gate(lane):
                self._lanes.hold(first, gate)
            elif gates := self._limits.refusing(first.entry):
                self._lanes.refuse(first, gates, self._clock.monotonic)
            elif not self._reroute(first):
                return first
            self._steps_left -= 1
        return None

    def fetch(
        self,
        worker: WorkerRecord,
        sharings: Collection[Sharing],
        wanted: Callable[[str, Sharing], int],
        max_bytes: int,
    ) -> Fetched | None:
        """The next runs in order that come from one lane, as many as are wanted of its job.

        Only the last of them may pass `max_bytes`. They must be given to the worker before the next fetch.
        """
        while first := self.first(worker, sharings):
            lane, sharing = first.entry.lane, first.route.sharing
            bounds = self._limits.bounds(lane.job, lane.limit_key, lane.is_resumed)
            allowed = min([self._limits.room_for(first.entry, bound) for bound in bounds], default=UNLIMITED)
            count = min(wanted(lane.job, sharing), allowed, self._space.startable(lane.job), _FETCH_RUNS)
            if count <= 0:
                return None
            if count > 1 and self._lanes.order.is_untried(first):
                count = 1
            self._steps_left -= 1
            runs, size, head = self._draw(first, count, max_bytes)
            if runs:
                self._limits.spend(bounds, runs)
                worker.divide_time(self._clock.monotonic)
                first.is_filler = worker.shared and worker in self.begun
                if not worker.runs:
                    self.begun.add(worker)
                take = Take(self._lanes, self._durations, worker, first, len(runs), head)
                for run in runs:
                    run.take = take
                for bound in bounds if lane.is_slot else ():
                    self._lanes.note_slot_passed(bound.gate)
                return Fetched(runs, sharing, size)
            self._lanes.move_head(first.entry, head)
        return None

    def _reroute(self, first: Candidate) -> bool:
        """A crash loop changes the route of its job's lanes as it begins and ends. Returns whether it has."""
        may_have = first.route.sharing == "alone" or first.entry.lane.job in self._limits.crash_loops.held
        return may_have and self._lanes.reroute(first)

    def _closed_gate(self, lane: Lane) -> Gate | None:
        if self._catalog.paused(lane.job, lane.queue):
            return Gate("pause", lane.job, lane.queue)
        if self._space.holds(lane.job):
            return Gate("disk", lane.job)
        return None

    def _draw(self, first: Candidate, count: int, max_bytes: int) -> tuple[list[RunRecord], int, Rank | None]:
        """Runs of the head's priority, the size of their arguments, and the lane's next head."""
        read, head = self._read(first, count + 1), first.entry.head
        start = read.taken
        end = bisect_right(read.runs, (head[0], inf), start, min(start + count, len(read.runs)), key=_rank_of)
        runs, size = self._with_calls(read.runs[start:end], min(max_bytes, self._bytes_left))
        self._bytes_left -= size
        read.taken += len(runs)
        return runs, size, read.runs[read.taken].rank if read.taken < len(read.runs) else None

    def _with_calls(self, runs: list[RunRecord], max_bytes: int) -> tuple[list[RunRecord], int]:
        """The first of these that the bounds allow, with their arguments and logs, and the size of those."""
        size = 0
        if workflows := self._workflows.get([run.id for run in runs if run.is_workflow]):
            self._reads_left -= 1
        for count, run in enumerate(runs, 1):
            if run.call is None:
                run.call = self._run_store.call_of(run.id)
                self._reads_left -= 1
            size += len(run.call) + len(run.meta or b"")
            if workflows and (workflow := workflows.get(run.id)):
                run.log, run.began_at = self._workflow_logs.whole_log(workflow), workflow.began_at
                size += workflow.size
                self._reads_left -= workflow.size > len(workflow.tail)
            if size >= max_bytes or self._reads_left < 0:
                return runs[:count], size
        return runs, size

    def _read(self, first: Candidate, ahead: int) -> _Read:
        lane, store = first.entry.lane, self._lane_store
        read = self._reads[lane]
        missing = read.taken + ahead - len(read.runs)
        if missing > 0 and not read.exhausted:
            if not store.is_known(lane, read.taken + ahead):
                self._reads_left -= store.read_ahead(self._lanes.heads_from(first))
                self._reads_left -= not store.is_known(lane, read.taken + ahead)
            more = self._expiry.unexpired(store.ready(lane, len(read.runs), missing))
            self._rows_left -= len(more)
            read.runs += more
            read.exhausted = len(more) < missing
        return read
