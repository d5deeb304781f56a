"""An audit finds the runs that the pool takes a worker to have, and that the worker knows nothing of."""

from collections.abc import Mapping

from sched_protocol.pool.messages import Task
from sched_worker.messages import Audit, AuditReply

from .ports import PoolClock, WorkerPort

_AUDIT_SECONDS = 1.5


class Auditor:
    def __init__(self, port: WorkerPort, clock: PoolClock, held: Mapping[int, Task]) -> None:
        self._port = port
        self._clock = clock
        self._held = held
        self._number = 0
        self._asked_about: list[Task] = []
        self._asked_at = clock.monotonic()
        self._pause = _AUDIT_SECONDS

    def ask_if_due(self) -> None:
        """A busy or frozen worker does not answer. It is asked ever more rarely, so that little piles up."""
        if self._held and (now := self._clock.monotonic()) >= self._asked_at + self._pause:
            self._number += 1
            self._asked_at = now
            self._pause *= 2
            self._asked_about = [*self._held.values()]
            self._port.send(Audit(self._number))

    def find_lost(self, reply: AuditReply) -> list[int]:
        if reply.number != self._number:
            return []
        tasks = self._asked_about
        known = set(reply.runs)
        self._asked_about = []
        self._pause = _AUDIT_SECONDS
        # A run that has left and come back since then is another task.
        return [task.run for task in tasks if task.run not in known and self._held.get(task.run) is task]
