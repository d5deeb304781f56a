"""Tells the pool how runs that execute side by side have ended, as fast as it has room for the results."""

import threading
from collections import deque
from collections.abc import Callable, Iterable

from sched_protocol.limits import MIB
from sched_protocol.pool.backlog import size_of
from sched_protocol.pool.messages import Outcome
from sched_worker.messages import Account, Done, Kept, Spent, Upward

_ALLOWANCE = MIB
"""The last outcome may pass it."""


class Reporter:
    """Any thread may use it."""

    def __init__(self, tell: Callable[[Upward], None]) -> None:
        self._tell, self._lock = tell, threading.Lock()
        self._allowance = _ALLOWANCE
        self._kept: deque[Outcome] = deque()

    def report(self, outcome: Outcome) -> None:
        with self._lock:
            if self._allowance > 0 or not size_of(outcome):
                self._send(outcome)
            else:
                self._kept.append(outcome)
                self._tell(Kept(outcome.run))

    def renew(self) -> None:
        with self._lock:
            self._allowance = _ALLOWANCE
            while self._kept and self._allowance > 0:
                self._send(self._kept.popleft())

    def account(self, number: int, unreported: Iterable[int]) -> None:
        """`unreported` must have been known before: a run that has left it is kept here, or was sent."""
        with self._lock:
            self._tell(Account(number, [*unreported, *(outcome.run for outcome in self._kept)]))
            if self._allowance <= 0:
                self._tell(Spent())  # again, in case that was lost

    def _send(self, outcome: Outcome) -> None:
        self._tell(Done([outcome]))
        if size := size_of(outcome):
            self._allowance -= size
            if self._allowance <= 0:
                self._tell(Spent())
