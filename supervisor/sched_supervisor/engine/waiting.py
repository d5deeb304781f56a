"""A read may wait for room in a turn (the read queue), or for something to happen (a long poll)."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from math import inf
from typing import Any

from sched_protocol import requests
from sched_protocol.limits import MIB
from sched_supervisor.core.clock import Clock

from .turn import IncomingRequest, TurnResult

TURN_READS = 50
_TURN_BYTES = 16 * MIB
_SCAN_SECONDS = 0.01
"""Finding the long polls that have timed out takes a scan of all, so it is done no more often than this."""
_NEVER_QUEUED = {
    requests.GetStatus,
    requests.ListProblems,
    requests.ListQueues,
    requests.ListWorkers,
    requests.FindRun,
    requests.Explain,
    requests.Unsubscribe,
}


def is_queued_read(request: requests.Request[Any]) -> bool:
    """A request that neither writes nor administers counts as a costly read, unless it is listed above."""
    return not (request.once or request.admin or type(request) in _NEVER_QUEUED)


class ReadQueue:
    """Reads cost round trips and may have large answers, so those that do not fit in a turn wait in order."""

    def __init__(self) -> None:
        self.is_paused = False
        self._deferred: deque[IncomingRequest] = deque()

    @property
    def deadline(self) -> float:
        return -inf if self._deferred and not self.is_paused else inf

    def defer(self, incoming: IncomingRequest, result: TurnResult) -> bool:
        """Returns False if it is to be served now."""
        if not self._deferred and self._admit(result):
            return False
        self._deferred.append(incoming)
        return True

    def resume(self, result: TurnResult) -> Iterator[IncomingRequest]:
        """Each is to be served before the next is taken, so that its answer counts."""
        while self._deferred:
            if self._deferred[0].is_abandoned:
                self._deferred.popleft()
            elif self._admit(result):
                yield self._deferred.popleft()
            else:
                return

    def take_all(self) -> list[IncomingRequest]:
        pending = [incoming for incoming in self._deferred if not incoming.is_abandoned]
        self._deferred.clear()
        return pending

    def drop_abandoned(self) -> int:
        """Returns how many are left."""
        self._deferred = deque(self.take_all())
        return len(self._deferred)

    def _admit(self, result: TurnResult) -> bool:
        if self.is_paused or result.reads >= TURN_READS or result.answer_bytes >= _TURN_BYTES:
            return False
        result.reads += 1
        return True


class LongPolls:
    """Long polls are requests that wait for news of their subject, or until their wait is over."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._pending: dict[Hashable, list[IncomingRequest]] = {}
        self.deadline = inf
        """No wait is over before this."""

    def __bool__(self) -> bool:
        return bool(self._pending)

    def hold(self, subject: Hashable, incoming: IncomingRequest, wait: float = 0.0) -> bool:
        """Returns False if the request has waited long enough. Only its first `wait` counts."""
        if incoming.until is None:
            incoming.until = self._clock.monotonic + wait
        if incoming.until <= self._clock.monotonic:
            return False
        self._pending.setdefault(subject, []).append(incoming)
        self.deadline = min(self.deadline, incoming.until)
        return True

    def wake(self, subjects: Iterable[Hashable]) -> list[IncomingRequest]:
        """Take out the requests that wait for these subjects, and those whose wait is over."""
        woken = []
        for subject in self._pending.keys() & subjects:
            woken += self._pending.pop(subject)
        if self._clock.monotonic >= self.deadline:
            held = self._pending
            self._pending = {}
            self.deadline = inf
            for subject, pending in held.items():
                woken += [incoming for incoming in pending if not self.hold(subject, incoming)]
            self.deadline = max(self.deadline, self._clock.monotonic + _SCAN_SECONDS)
        elif not self._pending:
            self.deadline = inf
        return woken

    def take_all(self) -> list[IncomingRequest]:
        return self.wake(list(self._pending))

    def drop_abandoned(self) -> int:
        """Returns how many are left."""
        for pending in self._pending.values():
            pending[:] = [incoming for incoming in pending if not incoming.is_abandoned]
        self._pending = {subject: pending for subject, pending in self._pending.items() if pending}
        return sum(map(len, self._pending.values()))
