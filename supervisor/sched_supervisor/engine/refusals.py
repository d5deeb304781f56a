"""The engine remembers that it refuses enqueues, as a look at the store cannot always show that.

A large enqueue may fail on a disk, or under a quota, where small writes still succeed.
"""

from math import inf

from sched_protocol.requests import Enqueue
from sched_supervisor.core.clock import Clock

_REMEMBERED_SECONDS = 10.0


class Refusals:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._cause = ""
        self._size = 0
        self._until = -inf

    @property
    def cause(self) -> str | None:
        """Why an enqueue was refused just now, unless one as large has been accepted since."""
        return self._cause if self._clock.monotonic < self._until else None

    def note_refused(self, request: Enqueue, cause: str) -> None:
        self._cause = cause
        self._size = _size_of(request)
        self._until = self._clock.monotonic + _REMEMBERED_SECONDS

    def note_accepted(self, request: Enqueue) -> None:
        if self.cause and _size_of(request) >= self._size:
            self._until = -inf


def _size_of(request: Enqueue) -> int:
    """The size is in whole kilobytes, so that enqueues which are about alike count as such."""
    return sum(map(len, request.calls)) // 1024
