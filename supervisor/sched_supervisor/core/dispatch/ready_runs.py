"""One round of dispatch fetches the ready runs from the store in their order, within its bounds."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from sched_protocol.jobs import JobSpec
from sched_protocol.limits import MIB
from sched_supervisor.core.model import Gate, Lane, Rank, RunRecord
from sched_supervisor.core.retention.space import DiskSpace
from sched_supervisor.core.state import State
from sched_supervisor.core.state.lanes import Candidate, Route

from .policy import LanePolicy

ROUND_READS = 64
"""Each is a round trip to the store: for a chunk of a lane, or for arguments that are stored apart."""
LOCAL_ROUND_READS = 1024
"""A file answers each in microseconds."""
ROUND_ROWS = 4096
ROUND_BYTES = 8 * MIB
ROUND_STEPS = 10_000
"""Setting a lane aside, or drawing from it, takes a step for each route that was searched."""
_FETCH_RUNS = 1024
NO_ROOM = "no room"
_PAUSE = "pause"
_rank_of = attrgetter("rank")


@dataclass(slots=True)
class _Read:
    """These are a lane's first runs. In the store, those that are taken stay ready until the round ends."""

    runs: list[RunRecord] = field(default_factory=list)
    taken: int = 0
    exhausted: bool = False


class Fetched(NamedTuple):
    runs: list[RunRecord]
    route: Route
    size: int
    """Their arguments take this many bytes."""


class ReadyRuns:
    """This reads ready runs for one round. It is spent at any bound, which the last fetch may pass."""

    def __init__(self, state: State, policy: LanePolicy, space: DiskSpace) -> None:
        self._run_store = state.store.runs
        self._transitions = state.transitions
        self._lanes = state.lanes
        self._catalog = state.catalog
        self._limits = state.limits
        self._policy = policy
        self._space = space
        self._reads: defaultdict[Lane, _Read] = defaultdict(_Read)
        self._reads_left = ROUND_READS if self._run_store.is_remote else LOCAL_ROUND_READS
        self._rows_left = ROUND_ROWS
        self._bytes_left = ROUND_BYTES
        self._steps_left = ROUND_STEPS

    @property
    def is_spent(self) -> bool:
        return min(self._reads_left, self._rows_left, self._bytes_left, self._steps_left) <= 0

    def first(self, routes: Sequence[Route]) -> Candidate | None:
        """The most urgent lane on these routes that no pause, limit or lack of room holds."""
        while not self.is_spent and (first := self._lanes.first(routes)):
            lane = first.lane
            route = first.route
            if (lane.queue, "ready") not in self._run_store.counts.by_job.get(lane.job, ()):
                self._lanes.take(route)  # Its runs have gone, as the run counts show without a read.
            elif self._catalog.paused(lane.job, lane.queue):
                self._lanes.hold(route, _PAUSE)
            elif self._space.holds(lane.job):
                self._lanes.hold(route, NO_ROOM)
            elif self._limits.room(self._catalog.spec(lane.job), lane.limit_key) <= 0:
                self._lanes.hold(route, Gate(lane.job, lane.limit_key))
            else:
                return first
            self._steps_left -= len(routes)
        return None

    def fetch(
        self, routes: Sequence[Route], wanted: Callable[[JobSpec, Route], int], max_bytes: int
    ) -> Fetched | None:
        """The next runs in order that come from one lane, as many as are wanted of it.

        Only the last of them may pass `max_bytes`. They must be given to a worker before the next fetch.
        """
        while first := self.first(routes):
            lane = first.lane
            spec = self._catalog.spec(lane.job)
            allowed = min(self._limits.room(spec, lane.limit_key), self._space.startable(lane.job))
            count = min(wanted(spec, first.route), allowed, _FETCH_RUNS)
            if count <= 0:
                return None
            self._lanes.take(first.route)
            self._steps_left -= len(routes)
            rival = self._lanes.first(routes)
            count, last = self._policy.share(first, rival, count) if rival else (count, None)
            runs, size = self._take(lane, count, last, max_bytes)
            if runs:
                self._limits.spend(spec, lane.limit_key, runs)
                return Fetched(runs, first.route, size)
        return None

    def _take(self, lane: Lane, count: int, last: Rank | None, max_bytes: int) -> tuple[list[RunRecord], int]:
        read = self._read(lane, count + 1)
        start = read.taken
        end = min(read.taken + count, len(read.runs))
        if last:
            end = bisect_right(read.runs, last, start, end, key=_rank_of)
        runs, size = self._with_calls(read.runs[start:end], min(max_bytes, self._bytes_left))
        self._bytes_left -= size
        self._policy.note_taken(lane, runs)
        read.taken += len(runs)
        if read.taken < len(read.runs):
            self._lanes.offer(lane, read.runs[read.taken].rank)
        return runs, size

    def _with_calls(self, runs: list[RunRecord], max_bytes: int) -> tuple[list[RunRecord], int]:
        """The first of these that the bounds allow, with their arguments fetched, and the size of those."""
        size = 0
        for count, run in enumerate(runs, 1):
            if run.call is None:
                run.call = self._run_store.call_of(run.id)
                self._reads_left -= 1
            size += len(run.call) + len(run.meta or b"")
            if size >= max_bytes or self._reads_left < 0:
                return runs[:count], size
        return runs, size

    def _read(self, lane: Lane, ahead: int) -> _Read:
        read = self._reads[lane]
        missing = read.taken + ahead - len(read.runs)
        if missing > 0 and not read.exhausted:
            # Doubling keeps interleaved lanes from costing a query for each run.
            limit = max(missing, min(len(read.runs), 64))
            more = self._transitions.unexpired(self._run_store.ready(lane, len(read.runs), limit))
            self._reads_left -= 1
            self._rows_left -= len(more)
            read.runs += more
            read.exhausted = len(more) < limit
        return read
