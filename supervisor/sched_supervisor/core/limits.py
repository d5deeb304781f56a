"""Concurrency and rate limits, across all workers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush

from sched_protocol.jobs import JobSpec

from .clock import Clock
from .ledger import Ties
from .model import Run
from .roster import Roster

Gate = tuple[str, str]
"""A job and a limit key."""

_Attempt = tuple[int, int]

UNLIMITED = 2**31


class Limits:
    """A rate is a sliding window: each start leaves a mark that counts for one period."""

    def __init__(self, ties: Ties, roster: Roster, clock: Clock) -> None:
        self._ties, self._roster, self._clock = ties, roster, clock
        self._running: Counter[Gate] | None = None
        self._marks: Counter[Gate] = Counter()
        self._expiries: list[tuple[float, Gate, _Attempt]] = []
        self._unsaved: list[tuple[str, str, float]] = []
        for job, key, until in ties.rate_marks(clock.wall):
            self._mark((job, key), until - clock.wall)

    @property
    def deadline(self) -> float | None:
        """When the next mark expires, on the monotonic clock."""
        return self._expiries[0][0] if self._expiries else None

    def room(self, spec: JobSpec, key: str) -> int:
        room, gate = UNLIMITED, (spec.name, key)
        if spec.concurrency:
            if self._running is None:
                self._running = Counter((run.job, run.limit_key) for run in self._roster.running())
            room = spec.concurrency - self._running[gate]
        if spec.rate:
            room = min(room, spec.rate.count - self._marks[gate])
        return room

    def spend(self, spec: JobSpec, key: str, runs: Sequence[Run]) -> None:
        """These runs are about to be given their next attempt."""
        gate = (spec.name, key)
        if self._running is not None:
            self._running[gate] += len(runs)
        if spec.rate:
            for run in runs:
                self._mark(gate, spec.rate.period, (run.id, run.attempts + 1))
            self._unsaved += [(*gate, self._clock.wall + spec.rate.period)] * len(runs)

    def refund(self, runs: Iterable[Run]) -> None:
        """These attempts never started, so their marks should not count."""
        owed = {(run.id, run.attempts) for run in runs if (run.job, run.limit_key) in self._marks}
        if owed:
            for _, gate, attempt in self._expiries:
                if attempt in owed:
                    self._unmark(gate)
            self._expiries = sorted(mark for mark in self._expiries if mark[2] not in owed)

    def expire(self) -> set[Gate]:
        """The gates that have gained room with time."""
        opened = set()
        while self._expiries and self._expiries[0][0] <= self._clock.monotonic:
            _, gate, _ = heappop(self._expiries)
            self._unmark(gate)
            opened.add(gate)
        return opened

    def save(self) -> None:
        self._running = None
        if self._unsaved:
            self._ties.mark_rates(self._unsaved, self._clock.wall)
            self._unsaved = []

    def _mark(self, gate: Gate, period: float, attempt: _Attempt = (0, 0)) -> None:
        self._marks[gate] += 1
        heappush(self._expiries, (self._clock.monotonic + period, gate, attempt))

    def _unmark(self, gate: Gate) -> None:
        self._marks[gate] -= 1
        if not self._marks[gate]:
            del self._marks[gate]
