"""The requests that wait for a turn. Each turn takes a bounded share of them, in order."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from sched_protocol import requests
from sched_protocol.limits import MIB
from sched_supervisor.engine import Ask

TURN_REQUESTS = 100
TURN_ROWS = 5000
TURN_BYTES = 16 * MIB


class RequestQueue:
    def __init__(self) -> None:
        self._asks: OrderedDict[Ask, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._asks)

    def __iter__(self) -> Iterator[Ask]:
        return iter(self._asks)

    def add(self, ask: Ask) -> None:
        self._asks[ask] = None

    def discard(self, ask: Ask) -> None:
        self._asks.pop(ask, None)

    def take(self) -> list[Ask]:
        """A request that is too large for any turn gets one to itself, as it cannot be split."""
        if len(self._asks) == 1:
            return [self._asks.popitem()[0]]
        taken: list[Ask] = []
        rows = size = 0
        for ask in self._asks:
            rows, size = rows + _rows_of(ask.request), size + _bytes_of(ask.request)
            if taken and (len(taken) == TURN_REQUESTS or rows > TURN_ROWS or size > TURN_BYTES):
                break
            taken.append(ask)
        for ask in taken:
            del self._asks[ask]
        return taken


def _rows_of(request: requests.Request[Any]) -> int:
    match request:
        case requests.Enqueue():
            return len(request.calls) * (1 + len(request.options.after))
        case requests.ChangeRuns(selector=requests.Selector(ids=tuple(ids))):
            return len(ids)
        case requests.ListRuns() | requests.ListSchedules():
            return request.limit
        case requests.ChangeRuns() | requests.ListJobs():
            return requests.PIECE
    return 1


def _bytes_of(request: requests.Request[Any]) -> int:
    if type(request) is requests.Enqueue:
        return sum(map(len, request.calls))
    return len(request.call) if type(request) is requests.PutSchedule else 0
