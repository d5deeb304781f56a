"""Finds the runs that a pool takes a worker to have, and that the worker knows nothing of."""

from collections.abc import Callable, Mapping
from time import monotonic

from sched_protocol.pool.messages import Task
from sched_worker.messages import Audit, AuditReply

_AUDIT_SECONDS = 1.5


class Auditor:
    def __init__(self, held: Mapping[int, Task], send: Callable[[Audit], None]) -> None:
        self._held = held
        self._send = send
        self._number = 0
        self._asked_about: list[Task] = []
        self._asked_at = monotonic()
        self._pause = _AUDIT_SECONDS

    def ask_if_due(self) -> None:
        """A busy or frozen worker does not answer. It is asked ever more rarely, so that little piles up."""
        if self._held and monotonic() >= self._asked_at + self._pause:
            self._number = self._number + 1
            self._asked_at = monotonic()
            self._pause = 2 * self._pause
            self._asked_about = [*self._held.values()]
            self._send(Audit(self._number))

    def find_lost(self, account: AuditReply) -> list[int]:
        if account.number != self._number:
            return []
        tasks = self._asked_about
        known = set(account.runs)
        self._asked_about = []
        self._pause = _AUDIT_SECONDS
        # A run that has left and come back since then is another task.
        return [task.run for task in tasks if task.run not in known and self._held.get(task.run) is task]
