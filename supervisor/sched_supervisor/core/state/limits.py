"""The limits hold each job to its concurrency and its rate, across all workers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush

from msgspec import Struct

from sched_protocol.jobs import JobSpec
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import UNSTORED, Gate, RunRecord
from sched_supervisor.core.store import RateLogStore

from .workers import WorkerRegistry, adjust

UNLIMITED = 2**31

_Attempt = tuple[int, int]


class _Start(Struct, order=True, gc=False):
    expires_at: float
    gate: Gate
    attempt: _Attempt


class Limits:
    """Limits count runs against concurrency and rates. Each start counts against a rate for one period."""

    def __init__(self, rate_log: RateLogStore, workers: WorkerRegistry, clock: Clock) -> None:
        self._rate_log = rate_log
        self._workers = workers
        self._clock = clock
        self._counts: Counter[Gate] = Counter()
        self._starts: dict[_Attempt, _Start] = {}
        """The starts that still count."""
        self._expiries: list[_Start] = []
        """A heap, in which a refunded start stays until it comes to the top."""
        self._unsaved: list[tuple[str, str, float]] = []
        for number, (job, key, until) in enumerate(rate_log.starts(clock.wall)):
            self._add(Gate(job, key), until - clock.wall, (UNSTORED, number))

    @property
    def deadline(self) -> float | None:
        """When the next start stops counting, on the monotonic clock."""
        while self._expiries:
            first = self._expiries[0]
            if self._starts.get(first.attempt) is first:
                return first.expires_at
            heappop(self._expiries)
        return None

    def room(self, spec: JobSpec, key: str) -> int:
        room = UNLIMITED
        if spec.concurrency:
            room = spec.concurrency - self._workers.count(spec.name, key)
        if spec.rate:
            room = min(room, spec.rate.count - self._counts[Gate(spec.name, key)])
        return room

    def spend(self, spec: JobSpec, key: str, runs: Sequence[RunRecord]) -> None:
        """Count the next attempts of these runs, which they are about to be given."""
        if spec.rate:
            gate = Gate(spec.name, key)
            for run in runs:
                self._add(gate, spec.rate.period, (run.id, run.attempts + 1))
            self._unsaved += [(spec.name, key, self._clock.wall + spec.rate.period)] * len(runs)

    def refund(self, runs: Iterable[RunRecord]) -> None:
        """Stop counting these attempts, which never started."""
        for run in runs:
            if (run.id, run.attempts) in self._starts:
                self._remove((run.id, run.attempts))

    def expire(self) -> set[Gate]:
        """Returns the gates that have gained room with time."""
        opened = set()
        while (deadline := self.deadline) is not None and deadline <= self._clock.monotonic:
            opened.add(self._remove(heappop(self._expiries).attempt))
        return opened

    def save(self) -> None:
        if self._unsaved:
            self._rate_log.add(self._unsaved, self._clock.wall)
            self._unsaved = []

    def _add(self, gate: Gate, period: float, attempt: _Attempt) -> None:
        self._counts[gate] += 1
        start = self._starts[attempt] = _Start(self._clock.monotonic + period, gate, attempt)
        heappush(self._expiries, start)

    def _remove(self, attempt: _Attempt) -> Gate:
        gate = self._starts.pop(attempt).gate
        adjust(self._counts, gate, -1)
        return gate
