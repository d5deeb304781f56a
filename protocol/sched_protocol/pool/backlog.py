"""A pool's events from when they happen until they are committed, given out a bounded portion at a time."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sched_protocol.limits import MIB

from .messages import AttemptsEnded, EventEmitted, Outcome, OutputWritten, PoolEvent, ProgressReported

_RECORD_BYTES = 1024
"""What an event or an outcome counts for beside its contents, so that a bound on bytes is one on rows too."""


class Cost(NamedTuple):
    size: int
    writes: int
    """Of what the engine stores one by one: output, progress, and outcomes other than successes."""


PORTION = Cost(4 * MIB, 500)
"""So much is out at a time, unless one event alone is more. It is little enough for one commit."""

_JOINED_CHARACTERS = 64 * 1024


@dataclass(slots=True)
class _Entry:
    event: PoolEvent
    size: int
    writes: int
    is_snapshot: bool = False


class Backlog:
    def __init__(self, inherited: Iterable[PoolEvent], portion: Cost) -> None:
        """The `inherited` events count for nothing, so they are never parted from the first portion."""
        self._portion = portion
        self._waiting: deque[_Entry] = deque(_Entry(event, 0, 0) for event in inherited)
        self._unsent_output: dict[tuple[int, int], _Entry] = {}
        """The last of each attempt, if it has never been given out and so may still grow."""
        self._unsent_progress: dict[tuple[int, int], _Entry] = {}
        """Likewise. Only the latest counts, so it takes the place of the one before."""
        self._in_flight: deque[tuple[int, _Entry]] = deque()
        """With the number of its report."""
        self._size_in_flight = self._writes_in_flight = 0
        self.sizes: Counter[type[PoolEvent]] = Counter()
        """Of all that is uncommitted, by kind."""
        self.added = len(self._waiting)
        self.committed = 0
        """How many entries ever were, beside those of snapshots."""
        self.has_snapshot = False
        """Whether one is uncommitted."""

    @property
    def is_empty(self) -> bool:
        return not (self._waiting or self._in_flight)

    @property
    def is_all_sent(self) -> bool:
        return not self._waiting

    @property
    def can_take(self) -> bool:
        if not self._waiting:
            return False
        first = self._waiting[0]
        return not self._size_in_flight or self._fits(
            self._size_in_flight + first.size, self._writes_in_flight + first.writes
        )

    def add(self, event: PoolEvent) -> None:
        if type(event) is OutputWritten and self._join_output(event):
            return
        size, writes = _cost_of(event)
        if type(event) is ProgressReported and (
            entry := self._unsent_progress.get((event.run, event.attempt))
        ):
            self.sizes[ProgressReported] += size - entry.size
            entry.event = event
            entry.size = size
            return
        if type(event) is AttemptsEnded and len(event.outcomes) > 1 and not self._fits(size, writes):
            for outcome in event.outcomes:
                self.add(AttemptsEnded(event.worker, [outcome]))
            return
        self._waiting.append(_Entry(event, size, writes))
        if type(event) is OutputWritten:
            self._unsent_output[event.run, event.attempt] = self._waiting[-1]
        elif type(event) is ProgressReported:
            self._unsent_progress[event.run, event.attempt] = self._waiting[-1]
        self.sizes[type(event)] += size
        self.added += 1

    def add_snapshot(self, events: Iterable[PoolEvent]) -> None:
        """Its events count for nothing, so they go out together."""
        self._waiting += [_Entry(event, 0, 0, is_snapshot=True) for event in events]
        self.has_snapshot = True

    def take(self, report: int) -> list[PoolEvent]:
        """The next events, as far as those that are already out leave room."""
        events = []
        while self.can_take:
            entry = self._waiting.popleft()
            self._in_flight.append((report, entry))
            self._size_in_flight += entry.size
            self._writes_in_flight += entry.writes
            events.append(event := entry.event)
            if type(event) is OutputWritten:
                self._unsent_output.pop((event.run, event.attempt), None)
            elif type(event) is ProgressReported:
                self._unsent_progress.pop((event.run, event.attempt), None)
        return _join_endings(events) if len(events) > 1 else events

    def commit(self, report: int) -> None:
        """Forget what was given for this report and those before it."""
        while self._in_flight and self._in_flight[0][0] <= report:
            _, entry = self._in_flight.popleft()
            self._size_in_flight -= entry.size
            self._writes_in_flight -= entry.writes
            self.sizes[type(entry.event)] -= entry.size
            if entry.is_snapshot:
                self.has_snapshot = False
            else:
                self.committed += 1

    def rewind(self) -> None:
        """Give again what is out, but for a snapshot, which the next one outdates."""
        self._waiting.extendleft(entry for _, entry in reversed(self._in_flight))
        self._waiting = deque(entry for entry in self._waiting if not entry.is_snapshot)
        self._in_flight.clear()
        self._size_in_flight = self._writes_in_flight = 0

    def _join_output(self, output: OutputWritten) -> bool:
        """Many runs that print line by line would otherwise outrun the writes that a portion allows."""
        entry = self._unsent_output.get((output.run, output.attempt))
        if entry is None or entry.size + len(output.text) > _JOINED_CHARACTERS:
            return False
        assert type(entry.event) is OutputWritten
        entry.event = OutputWritten(
            output.run, output.attempt, output.position, entry.event.text + output.text
        )
        entry.size += len(output.text)
        self.sizes[OutputWritten] += len(output.text)
        return True

    def _fits(self, size: int, writes: int) -> bool:
        return size <= self._portion.size and writes <= self._portion.writes


def size_of(outcome: Outcome) -> int:
    """Of its contents."""
    return len(outcome.result or b"") + len(outcome.error or "") + len(outcome.traceback or "")


def _cost_of(event: PoolEvent) -> tuple[int, int]:
    match event:
        case AttemptsEnded():
            size = _RECORD_BYTES * len(event.outcomes)
            writes = 0
            for outcome in event.outcomes:
                if outcome.result or outcome.ending != "succeeded" or outcome.error:
                    size += size_of(outcome)
                    writes += outcome.ending != "succeeded"
            return size, writes
        case OutputWritten():
            return _RECORD_BYTES + len(event.text), 1
        case ProgressReported():
            return _RECORD_BYTES + len(event.progress.message or ""), 1
        case EventEmitted():
            return _RECORD_BYTES + len(event.data), 0
        case _:
            return _RECORD_BYTES, 0


def _join_endings(events: list[PoolEvent]) -> list[PoolEvent]:
    """Runs that execute side by side end one by one, and the engine stores a list far more cheaply."""
    joined: list[PoolEvent] = []
    latest: dict[str, AttemptsEnded] = {}
    for event in events:
        if type(event) is not AttemptsEnded:
            latest.clear()
            joined.append(event)
        elif event.worker in latest:
            latest[event.worker].outcomes += event.outcomes
        else:
            latest[event.worker] = AttemptsEnded(event.worker, [*event.outcomes])
            joined.append(latest[event.worker])
    return joined
