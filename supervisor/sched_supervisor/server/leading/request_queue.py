"""Requests wait here for a turn. Each turn takes a bounded share of them, in order."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from sched_protocol import requests
from sched_protocol.limits import META_BYTES, MIB
from sched_supervisor.engine import IncomingRequest
from sched_supervisor.engine.waiting import is_queued_read

TURN_REQUESTS = 100
_TURN_ROWS = 5000
_SEARCH_ROWS = _TURN_ROWS // 2 + 1
"""A search tests very many rows, so no two share a turn."""
_TURN_BYTES = 16 * MIB


class RequestQueue:
    def __init__(self) -> None:
        self._pending: OrderedDict[IncomingRequest, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._pending)

    def __iter__(self) -> Iterator[IncomingRequest]:
        return iter(self._pending)

    def add(self, incoming: IncomingRequest) -> None:
        self._pending[incoming] = None

    def discard(self, incoming: IncomingRequest) -> None:
        self._pending.pop(incoming, None)

    def take(self) -> list[IncomingRequest]:
        """A request that is too large for any turn gets one to itself, as it cannot be split."""
        if len(self._pending) == 1:
            return [self._pending.popitem()[0]]
        taken: list[IncomingRequest] = []
        rows = size = 0
        for incoming in self._pending:
            rows += _rows_of(incoming.request)
            size += _bytes_of(incoming.request)
            if taken and (len(taken) == TURN_REQUESTS or rows > _TURN_ROWS or size > _TURN_BYTES):
                break
            taken.append(incoming)
        for incoming in taken:
            del self._pending[incoming]
        return taken


def _rows_of(request: requests.Request[Any]) -> int:
    """A read that has no case here counts as a whole chunk, which is the most that one may take."""
    match request:
        case requests.Enqueue():
            return len(request.calls) * (1 + len(request.options.after) + len(request.options.after_refs))
        case requests.ChangeRuns(selector=requests.Selector(ids=tuple(ids))):
            return len(ids)
        case requests.Backfill():
            return _TURN_ROWS  # The size of its arguments is not known here, so it shares no turn.
        case requests.FindSchedules() | requests.ListFailures() | requests.CountRuns():
            return _SEARCH_ROWS
        case requests.ListRuns() | requests.ChangeRuns() if (
            request.selector.search or request.selector.error_group
        ):
            return _SEARCH_ROWS
        case requests.ListRuns() | requests.ListSchedules():
            return request.limit
        case requests.GetRun() | requests.ReadOutput() | requests.ReadEvents() | requests.ReadMeters():
            return 1
        case requests.FindRequest():
            return 1
    return requests.CHUNK if type(request) is requests.ChangeRuns or is_queued_read(request) else 1


def _bytes_of(request: requests.Request[Any]) -> int:
    if type(request) is requests.Enqueue:
        return sum(map(len, request.calls)) + (len(request.calls) * META_BYTES if request.options.meta else 0)
    if type(request) is requests.Send:
        return len(request.value)
    return len(request.call) if type(request) is requests.PutSchedule else 0
