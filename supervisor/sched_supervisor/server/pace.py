"""Lets the runs of a stream of single enqueues share their hand-overs and their commits."""

from collections.abc import Sequence
from math import inf

from sched_protocol.requests import Enqueue

from ..engine import Ask, Event

_STREAK = 4
_GAP = 0.001
"""An enqueue that comes within this long of the reply to the last one continues a stream."""
_DISPATCH_SECONDS = 0.01


class Pace:
    """Outside a stream nothing waits. Inside one, the workers' news rides along with the next enqueue."""

    def __init__(self) -> None:
        self._streak = 0
        self._replied_at = self._dispatched_at = -inf

    @property
    def ends_at(self) -> float:
        """When the stream counts as over, unless it goes on."""
        return self._replied_at + _GAP if self._streak >= _STREAK else inf

    def is_streaming(self, events: Sequence[Event], now: float) -> bool:
        if now >= self._replied_at + _GAP:
            self._streak = 0
        for event in events:
            self._streak = self._streak + 1 if type(event) is Ask and type(event.request) is Enqueue else 0
        return self._streak >= _STREAK

    def dispatches(self, now: float) -> bool:
        if self._streak >= _STREAK and now < self._dispatched_at + _DISPATCH_SECONDS:
            return False
        self._dispatched_at = now
        return True

    def replied(self, now: float) -> None:
        self._replied_at = now
