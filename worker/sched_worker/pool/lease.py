"""A lease bounds how long a pool goes on with its runs, when the engine could be giving them to others."""

from collections import deque
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import NamedTuple

from sched_protocol.pool.session import CommandBatch, Report
from sched_worker.system.reactor import Reactor

from .watchdog import LeaseWatchdog

_POOL_MARGIN = 1.0
_WATCHDOG_MARGIN = 0.5
"""So long before the lease ends, the pool ends its runs. Failing that, its watchdog does."""
_LEAST_RENEWAL = 0.25
"""A busy pool is acknowledged thousands of times a second, and its watchdog need not know of each."""
_REMEMBERED_REPORTS = 1024
"""Forgetting the oldest costs only the renewal that its acknowledgement would bring."""


class _SentReport(NamedTuple):
    incarnation: int
    session: int
    number: int
    sent_at: float

    def is_acknowledged_by(self, batch: CommandBatch) -> bool:
        in_session = self.incarnation == batch.incarnation and self.session == batch.session
        return in_session and self.number <= batch.committed


class Lease:
    """A lease lets runs go on. It counts from the sending of the last acknowledged report."""

    def __init__(self, reactor: Reactor, length: float, end_runs: Callable[[], None]) -> None:
        self._reactor = reactor
        self.length = length
        self._end_runs = end_runs
        self.watchdog = LeaseWatchdog(reactor)
        self._ends_at: float | None = None
        self._timer = reactor.after(0, self.check)
        self._unacknowledged: deque[_SentReport] = deque(maxlen=_REMEMBERED_REPORTS)

    def note_sent(self, report: Report) -> None:
        if report.number == 1:
            self._unacknowledged.clear()
        self._unacknowledged.append(
            _SentReport(report.incarnation, report.session, report.number, monotonic())
        )

    def renew(self, commands: CommandBatch) -> bool:
        """Returns whether runs may start."""
        self.check()
        ends_at = -inf
        while self._unacknowledged and self._unacknowledged[0].is_acknowledged_by(commands):
            ends_at = self._unacknowledged.popleft().sent_at + self.length
        left = ends_at - _POOL_MARGIN - monotonic()
        # It may also shrink, under a supervisor that grants a shorter one.
        if left > 0 and (self._ends_at is None or abs(ends_at - self._ends_at) >= _LEAST_RENEWAL):
            self._ends_at = ends_at
            self.watchdog.set_deadline(ends_at - _WATCHDOG_MARGIN)
            self._timer.cancel()
            self._timer = self._reactor.after(left, self.check)
        return self._ends_at is not None

    def check(self) -> None:
        if self._ends_at is not None and monotonic() >= self._ends_at - _POOL_MARGIN:
            self._ends_at = None
            self._end_runs()
            self.watchdog.set_deadline(inf)
