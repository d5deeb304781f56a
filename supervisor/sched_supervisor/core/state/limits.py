"""Concurrency and rate limits, across all workers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush

from sched_protocol.jobs import JobSpec
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import UNSTORED, RunRecord
from sched_supervisor.core.store import RateLogStore

from .workers import WorkerRegistry

Gate = tuple[str, str]
"""A job and a limit key."""

_Attempt = tuple[int, int]
_Mark = tuple[float, Gate, _Attempt]

UNLIMITED = 2**31


class Limits:
    """A rate is a sliding window: each start leaves a mark that counts for one period."""

    def __init__(self, rate_log: RateLogStore, workers: WorkerRegistry, clock: Clock) -> None:
        self._rate_log = rate_log
        self._workers = workers
        self._clock = clock
        self._marks: Counter[Gate] = Counter()
        self._mark_of: dict[_Attempt, _Mark] = {}
        """The marks that count."""
        self._expiries: list[_Mark] = []
        """A heap, in which a refunded mark stays until it comes to the top."""
        self._unsaved: list[tuple[str, str, float]] = []
        for number, (job, key, until) in enumerate(rate_log.marks(clock.wall)):
            self._mark((job, key), until - clock.wall, (UNSTORED, number))

    @property
    def deadline(self) -> float | None:
        """When the next mark expires, on the monotonic clock."""
        expiries = self._expiries
        while expiries and self._mark_of.get(expiries[0][2]) is not expiries[0]:
            heappop(expiries)
        return expiries[0][0] if expiries else None

    def room(self, spec: JobSpec, key: str) -> int:
        room = UNLIMITED
        if spec.concurrency:
            room = spec.concurrency - self._workers.count(spec.name, key)
        if spec.rate:
            room = min(room, spec.rate.count - self._marks[spec.name, key])
        return room

    def spend(self, spec: JobSpec, key: str, runs: Sequence[RunRecord]) -> None:
        """These runs are about to be given their next attempt."""
        if spec.rate:
            gate = (spec.name, key)
            for run in runs:
                self._mark(gate, spec.rate.period, (run.id, run.attempts + 1))
            self._unsaved += [(*gate, self._clock.wall + spec.rate.period)] * len(runs)

    def refund(self, runs: Iterable[RunRecord]) -> None:
        """These attempts never started, so their marks should not count."""
        for run in runs:
            if (run.id, run.attempts) in self._mark_of:
                self._unmark((run.id, run.attempts))

    def expire(self) -> set[Gate]:
        """The gates that have gained room with time."""
        opened = set()
        while (deadline := self.deadline) is not None and deadline <= self._clock.monotonic:
            opened.add(self._unmark(heappop(self._expiries)[2]))
        return opened

    def save(self) -> None:
        if self._unsaved:
            self._rate_log.add(self._unsaved, self._clock.wall)
            self._unsaved = []

    def _mark(self, gate: Gate, period: float, attempt: _Attempt) -> None:
        self._marks[gate] += 1
        mark = self._mark_of[attempt] = (self._clock.monotonic + period, gate, attempt)
        heappush(self._expiries, mark)

    def _unmark(self, attempt: _Attempt) -> Gate:
        _, gate, _ = self._mark_of.pop(attempt)
        self._marks[gate] -= 1
        if not self._marks[gate]:
            del self._marks[gate]
        return gate
