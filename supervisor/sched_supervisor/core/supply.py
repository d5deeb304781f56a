"""Draws ready runs from the ledger in their order, for one round of dispatch."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from sched_protocol.jobs import JobSpec

from .catalog import Catalog
from .lanes import Lanes, Route
from .ledger import RunLedger
from .limits import Limits
from .model import Lane, Rank, Run

BATCH_BYTES = 2**20
_PAUSE = "pause"
_rank_of = attrgetter("rank")


@dataclass(slots=True)
class _Read:
    """The first runs of a lane. In the ledger, those that are taken stay ready until the round ends."""

    runs: list[Run] = field(default_factory=list)
    taken: int = 0
    exhausted: bool = False


class Supply:
    def __init__(self, ledger: RunLedger, lanes: Lanes, catalog: Catalog, limits: Limits) -> None:
        self._ledger, self._lanes, self._catalog, self._limits = ledger, lanes, catalog, limits
        self._reads: dict[Lane, _Read] = {}

    def first(self, routes: Sequence[Route]) -> tuple[Rank, Lane, Route] | None:
        """The most urgent lane on these routes that no pause or limit holds."""
        while first := self._lanes.first(routes):
            _, lane, route = first
            if self._catalog.paused(lane.job, lane.queue):
                self._lanes.hold(route, _PAUSE)
            elif self._limits.room(self._catalog.spec(lane.job), lane.limit_key) <= 0:
                self._lanes.hold(route, (lane.job, lane.limit_key))
            else:
                return first
        return None

    def draw(
        self, routes: Sequence[Route], wanted: Callable[[JobSpec, Route], int]
    ) -> tuple[list[Run], Route] | None:
        """The next runs in order that come from one lane, as many as are wanted of it."""
        while first := self.first(routes):
            rank, lane, route = first
            spec = self._catalog.spec(lane.job)
            count = min(wanted(spec, route), self._limits.room(spec, lane.limit_key))
            if count <= 0:
                return None
            self._lanes.take(route)
            rival = self._lanes.first(routes)
            if runs := self._take(lane, count, rank, rival[0] if rival else None):
                self._limits.spend(spec, lane.limit_key, runs)
                return runs, route
        return None

    def _take(self, lane: Lane, count: int, rank: Rank, rival: Rank | None) -> list[Run]:
        if rival and rival[0] == rank[0]:
            count = min(count, rival[1] - rank[1] + 1)
        read = self._read(lane, count + 1)
        start, end = read.taken, min(read.taken + count, len(read.runs))
        if rival:
            end = bisect_right(read.runs, rival, start, end, key=_rank_of)
        read.taken = self._load_calls(read.runs, start, end)
        if read.taken < len(read.runs):
            self._lanes.offer(lane, read.runs[read.taken].rank)
        return read.runs[start : read.taken]

    def _load_calls(self, runs: list[Run], start: int, end: int) -> int:
        """Fetch the arguments that are stored apart. Returns where to stop, so that a draw stays small."""
        size = 0
        for index in range(start, end):
            run = runs[index]
            if run.call is None:
                run.call = self._ledger.call_of(run.id)
                size += len(run.call)
                if size > BATCH_BYTES:
                    return index + 1
        return end

    def _read(self, lane: Lane, ahead: int) -> _Read:
        read = self._reads.get(lane) or self._reads.setdefault(lane, _Read())
        missing = read.taken + ahead - len(read.runs)
        if missing > 0 and not read.exhausted:
            # Doubling keeps interleaved lanes from costing a query for each run.
            limit = max(missing, min(len(read.runs), 64))
            more = self._ledger.ready(lane, len(read.runs), limit)
            read.runs += more
            read.exhausted = len(more) < limit
        return read
