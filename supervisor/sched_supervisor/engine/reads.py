"""Spreads reads over turns, as each costs round trips and its answer may be large."""

from collections import deque
from collections.abc import Iterator
from math import inf

from sched_protocol import requests
from sched_protocol.limits import MIB

from .turn import IncomingRequest, TurnResult

TURN_READS = 50
TURN_BYTES = 16 * MIB
_SPARE_REQUESTS = 1000
_READS = frozenset(
    {
        requests.GetRun,
        requests.ReadOutput,
        requests.ReadEvents,
        requests.ReadMeters,
        requests.ListRuns,
        requests.ListJobs,
        requests.ListSchedules,
        requests.ListSlots,
    }
)


class ReadQueue:
    """Those that do not fit in a turn wait here, in order. Other requests pass them."""

    def __init__(self) -> None:
        self.is_paused = False
        """Set while clients have too many answers left to take."""
        self._deferred: deque[IncomingRequest] = deque()
        self._sweep_at = _SPARE_REQUESTS

    @property
    def deadline(self) -> float:
        return -inf if self._deferred and not self.is_paused else inf

    def defer(self, incoming: IncomingRequest, result: TurnResult) -> bool:
        """False if it is to be served now. One that nobody waits for is dropped."""
        if incoming.is_abandoned:
            return True
        if type(incoming.request) not in _READS or (not self._deferred and self._admit(result)):
            return False
        self._deferred.append(incoming)
        if len(self._deferred) > self._sweep_at:
            self._deferred = deque(self.recall())
            self._sweep_at = 2 * len(self._deferred) + _SPARE_REQUESTS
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

    def recall(self) -> list[IncomingRequest]:
        pending = self._deferred
        self._deferred = deque()
        return [incoming for incoming in pending if not incoming.is_abandoned]

    def _admit(self, result: TurnResult) -> bool:
        if self.is_paused or result.reads >= TURN_READS or result.answer_bytes >= TURN_BYTES:
            return False
        result.reads += 1
        return True
