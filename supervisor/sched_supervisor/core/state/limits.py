"""The limits hold runs to a concurrency and a rate, across all workers: their job's, and shared ones."""

from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush

from msgspec import Struct

from sched_protocol.jobs import Rate
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import Gate, RunRecord
from sched_supervisor.core.store import RateLogStore

from .catalog import Catalog
from .crash_loops import CrashLoops
from .lanes import Lanes
from .order import Entry
from .workers import adjust

UNLIMITED = 2**31


class Bound(Struct, gc=False):
    """This is what one gate allows."""

    gate: Gate
    concurrency: int | None
    rate: Rate | None


class _Start(Struct, order=True, gc=False):
    expires_at: float
    gate: Gate
    counts: bool = True


class Limits:
    """Each start counts against a rate for one period. A gate is reopened whenever it gains room."""

    def __init__(self, rate_log: RateLogStore, catalog: Catalog, lanes: Lanes, clock: Clock) -> None:
        self._rate_log = rate_log
        self._catalog = catalog
        self._lanes = lanes
        self._clock = clock
        self.crash_loops = CrashLoops()
        self.running: Counter[Gate] = Counter()
        self._gates_of: dict[int, list[Gate]] = {}
        """Where each running run is counted, if anywhere."""
        self._started: Counter[Gate] = Counter()
        self._starts_of: dict[int, list[_Start]] = {}
        """It has the rated runs that workers hold, which may yet be refunded."""
        self._expiries: list[_Start] = []
        """A heap, in which a refunded start stays until it comes to the top."""
        self._unsaved: list[tuple[Gate, float]] = []
        for gate, until in rate_log.starts(clock.wall):
            self._add_start(gate, until - clock.wall)

    @property
    def deadline(self) -> float | None:
        """When the next start stops counting, on the monotonic clock."""
        while self._expiries and not self._expiries[0].counts:
            heappop(self._expiries)
        return self._expiries[0].expires_at if self._expiries else None

    def bounds(self, job: str, key: str, is_resumed: bool = False) -> list[Bound]:
        """A lane keeps its claims on earlier ones while it waits for a later, so the slowest come first."""
        spec = self._catalog.spec(job)
        bounds = [Bound(Gate("limit", each.name, key), each.concurrency, each.rate) for each in spec.limits]
        if len(bounds) > 1:
            bounds.sort(key=lambda bound: -bound.rate.period if bound.rate else 0.0)
        if spec.concurrency or spec.rate:
            bounds.insert(0, Bound(Gate("job", job, key), spec.concurrency, spec.rate))
        if is_resumed:
            bounds.clear()
        if job in self.crash_loops.held:
            bounds.insert(0, Bound(Gate("crash_loop", job), None, self.crash_loops.rate))
        return bounds

    def room(self, bound: Bound) -> int:
        room = UNLIMITED
        if bound.concurrency:
            room = bound.concurrency - self.running[bound.gate]
        if bound.rate:
            room = min(room, bound.rate.count - self._started[bound.gate])
        return room

    def room_for(self, entry: Entry, bound: Bound) -> int:
        return self.room(bound) - self._lanes.claims.holds_back(entry, bound.gate)

    def refusing(self, entry: Entry) -> list[Gate]:
        """The lane's gates up to the first that has no room for it. There are none if all have room."""
        gates: list[Gate] = []
        for bound in self.bounds(entry.lane.job, entry.lane.limit_key, entry.lane.is_resumed):
            if self.room_for(entry, bound) <= 0:
                return [*gates, bound.gate]
            if bound.gate.kind != "crash_loop":  # It is for all keys, which must not wait for this one.
                gates.append(bound.gate)
        return []

    def spend(self, bounds: Sequence[Bound], runs: Sequence[RunRecord]) -> None:
        """Count the next attempts of these runs, which they are about to be given."""
        for bound in bounds:
            self._occupy(bound, runs)
            if rate := bound.rate:
                for run in runs:
                    start = self._add_start(bound.gate, rate.period)
                    self._starts_of.setdefault(run.id, []).append(start)
                if bound.gate.kind != "crash_loop":
                    self._unsaved += [(bound.gate, self._clock.wall + rate.period)] * len(runs)

    def refund(self, runs: Iterable[RunRecord]) -> None:
        """Stop counting the starts of these runs, which never began."""
        for run in runs:
            for start in self._starts_of.pop(run.id, ()):
                self._remove_start(start)

    def release(self, runs: Iterable[RunRecord]) -> None:
        """These runs are no longer running."""
        if not (self._gates_of or self._starts_of):
            return
        for run in runs:
            self._starts_of.pop(run.id, None)
            for gate in self._gates_of.pop(run.id, ()):
                adjust(self.running, gate, -1)
                self._lanes.reopen(gate)

    def recount(self, running: Iterable[RunRecord]) -> None:
        """Count the running runs afresh, as their jobs' names or limits may have changed."""
        self.running.clear()
        self._gates_of.clear()
        for run in running:
            for bound in self.bounds(run.job, run.limit_key, run.waits > 0):
                self._occupy(bound, [run])

    def rename(self, old: str, new: str) -> None:
        self._rate_log.rename(old, new)
        for start in self._expiries:
            if start.counts and (start.gate.kind, start.gate.name) == ("job", old):
                adjust(self._started, start.gate, -1)
                start.gate = Gate("job", new, start.gate.key)
                self._started[start.gate] += 1

    def end_crash_loop(self, job: str) -> None:
        if self.crash_loops.clear(job):
            self._lanes.reopen(Gate("crash_loop", job))

    def expire(self) -> None:
        while (deadline := self.deadline) is not None and deadline <= self._clock.monotonic:
            self._remove_start(heappop(self._expiries))
        self._lanes.lapse_claims(self._clock.monotonic)

    def save(self) -> None:
        if self._unsaved:
            self._rate_log.add(self._unsaved, self._clock.wall)
            self._unsaved = []

    def _occupy(self, bound: Bound, runs: Sequence[RunRecord]) -> None:
        if bound.concurrency:
            self.running[bound.gate] += len(runs)
            for run in runs:
                self._gates_of.setdefault(run.id, []).append(bound.gate)

    def _add_start(self, gate: Gate, period: float) -> _Start:
        start = _Start(self._clock.monotonic + period, gate)
        self._started[gate] += 1
        heappush(self._expiries, start)
        return start

    def _remove_start(self, start: _Start) -> None:
        if start.counts:
            start.counts = False
            adjust(self._started, start.gate, -1)
            self._lanes.reopen(start.gate)
