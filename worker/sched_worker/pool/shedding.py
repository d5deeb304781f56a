"""While its events are not being committed, a pool drops those that a job can make without end."""

from msgspec.structs import replace

from sched_protocol.limits import MIB
from sched_protocol.pool.backlog import Backlog
from sched_protocol.pool.messages import (
    EventEmitted,
    MemorySampled,
    OutputWritten,
    PoolEvent,
    ProgressReported,
)

NOTE_BYTES = 16 * MIB
OUTPUT_BYTES = 32 * MIB
_NOTES = (ProgressReported, EventEmitted, MemorySampled)
_NOTICE = "\n[... output is lost here: the supervisor could not store it in time ...]\n"


class Shedder:
    def __init__(self, backlog: Backlog) -> None:
        self._sizes = backlog.sizes
        self._cut: set[tuple[int, int]] = set()
        """The attempts whose output ends in a notice."""

    def admit(self, event: PoolEvent) -> PoolEvent | None:
        """Return the event, a notice to keep in its place, or None if it is dropped."""
        sizes = self._sizes
        if isinstance(event, _NOTES):
            size = sizes[ProgressReported] + sizes[EventEmitted] + sizes[MemorySampled]
            return event if size < NOTE_BYTES else None
        if not isinstance(event, OutputWritten):
            return event
        if sizes[OutputWritten] < OUTPUT_BYTES:
            self._cut.clear()
            return event
        if event.tail is not None or (event.run, event.attempt) in self._cut:
            return None
        self._cut.add((event.run, event.attempt))
        return replace(event, text=_NOTICE, entries=None)
