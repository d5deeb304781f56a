"""Concurrency and rate limits, across all workers."""

from collections import Counter
from collections.abc import Iterable
from heapq import heappop, heappush

from sched_protocol.jobs import JobSpec

from .clock import Clock
from .ledger import Ties
from .model import Run
from .roster import Roster

Gate = tuple[str, str]
"""A job and a limit key."""

UNLIMITED = 2**31


class Limits:
    """A rate is a sliding window: each start leaves a mark that counts for one period."""

    def __init__(self, ties: Ties, roster: Roster, clock: Clock) -> None:
        self._ties, self._roster, self._clock = ties, roster, clock
        self._running: Counter[Gate] | None = None
        self._marks: Counter[Gate] = Counter()
        self._expiries: list[tuple[float, Gate]] = []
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

    def spend(self, spec: JobSpec, key: str, count: int) -> None:
        gate = (spec.name, key)
        if self._running is not None:
            self._running[gate] += count
        if spec.rate:
            for _ in range(count):
                self._mark(gate, spec.rate.period)
            self._unsaved += [(*gate, self._clock.wall + spec.rate.period)] * count

    def refund(self, runs: Iterable[Run]) -> None:
        """These runs never started, so the latest marks of their gates should not count."""
        owed = Counter((run.job, run.limit_key) for run in runs if (run.job, run.limit_key) in self._marks)
        if not owed:
            return
        kept = []
        for expiry, gate in sorted(self._expiries, reverse=True):
            if owed[gate]:
                owed[gate] -= 1
                self._unmark(gate)
            else:
                kept.append((expiry, gate))
        self._expiries = kept[::-1]

    def expire(self) -> set[Gate]:
        """The gates that have gained room with time."""
        opened = set()
        while self._expiries and self._expiries[0][0] <= self._clock.monotonic:
            _, gate = heappop(self._expiries)
            self._unmark(gate)
            opened.add(gate)
        return opened

    def save(self) -> None:
        self._running = None
        if self._unsaved:
            self._ties.mark_rates(self._unsaved, self._clock.wall)
            self._unsaved = []

    def _mark(self, gate: Gate, period: float) -> None:
        self._marks[gate] += 1
        heappush(self._expiries, (self._clock.monotonic + period, gate))

    def _unmark(self, gate: Gate) -> None:
        self._marks[gate] -= 1
        if not self._marks[gate]:
            del self._marks[gate]
