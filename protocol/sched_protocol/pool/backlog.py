"""The backlog keeps a pool's events until they are committed, and sends a bounded portion at a time."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from sched_protocol.limits import MIB

from .messages import AttemptsEnded, EventEmitted, Outcome, OutputWritten, PoolEvent, ProgressReported

_RECORD_BYTES = 1024
"""An event or an outcome counts for this beside its contents, so that a bound on bytes also bounds rows."""
_ENTRY_BYTES = 256
"""Likewise for each entry that the supervisor has to log."""


class Cost(NamedTuple):
    size: int
    writes: int
    """The engine stores output, progress, and outcomes other than successes with one write each."""


PORTION = Cost(4 * MIB, 500)
"""This much is in flight at a time, unless one event alone is more. It is little enough for one commit."""

_JOINED_CHARACTERS = 64 * 1024


@dataclass(slots=True)
class _Entry:
    event: PoolEvent
    size: int
    writes: int
    is_snapshot: bool = False
    report: int = 0


class Backlog:
    def __init__(self, inherited: Iterable[PoolEvent], portion: Cost) -> None:
        """The `inherited` events count for nothing, so they are never parted from the first portion."""
        self._portion = portion
        self._waiting: deque[_Entry] = deque(_Entry(event, 0, 0) for event in inherited)
        self._unsent: dict[tuple[type[PoolEvent], int, int], _Entry] = {}
        """Each attempt's last output and progress, by kind, run and attempt. Until sent, they may change."""
        self._in_flight: deque[_Entry] = deque()
        self._size_in_flight = self._writes_in_flight = 0
        self.sizes: Counter[type[PoolEvent]] = Counter()
        """The bytes of uncommitted events, by kind."""
        self.added = len(self._waiting)
        self.committed = 0
        """How many entries were ever added and committed, not counting those of snapshots."""
        self.has_snapshot = False
        """Whether a snapshot is uncommitted."""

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
        size = self._size_in_flight + first.size
        return not self._size_in_flight or self._fits(size, self._writes_in_flight + first.writes)

    def add(self, event: PoolEvent) -> None:
        if type(event) is OutputWritten and self._join_output(event):
            return
        size, writes = _cost_of(event)
        if type(event) is ProgressReported and (entry := self._unsent.get(_key(event))):
            # Only the latest progress counts, so it takes the place of the one before.
            self.sizes[ProgressReported] += size - entry.size
            entry.event = event
            entry.size = size
            return
        if type(event) is AttemptsEnded and len(event.outcomes) > 1 and not self._fits(size, writes):
            for outcome in event.outcomes:
                self.add(AttemptsEnded(event.worker, [outcome]))
            return
        self._waiting.append(_Entry(event, size, writes))
        if type(event) is OutputWritten or type(event) is ProgressReported:
            self._unsent[_key(event)] = self._waiting[-1]
        self.sizes[type(event)] += size
        self.added += 1

    def add_snapshot(self, events: Iterable[PoolEvent]) -> None:
        """A snapshot's events cost nothing, so they are sent together."""
        self._waiting += [_Entry(event, 0, 0, is_snapshot=True) for event in events]
        self.has_snapshot = True

    def take(self, report: int) -> list[PoolEvent]:
        """The events for this report, as far as those in flight leave room."""
        events = []
        while self.can_take:
            entry = self._waiting.popleft()
            entry.report = report
            self._in_flight.append(entry)
            self._size_in_flight += entry.size
            self._writes_in_flight += entry.writes
            events.append(event := entry.event)
            if type(event) is OutputWritten or type(event) is ProgressReported:
                self._unsent.pop(_key(event), None)
        return _join_endings(events) if len(events) > 1 else events

    def commit(self, report: int) -> None:
        """Forget the events of this report and of those before it."""
        while self._in_flight and self._in_flight[0].report <= report:
            entry = self._in_flight.popleft()
            self._size_in_flight -= entry.size
            self._writes_in_flight -= entry.writes
            self.sizes[type(entry.event)] -= entry.size
            if entry.is_snapshot:
                self.has_snapshot = False
            else:
                self.committed += 1

    def rewind(self) -> None:
        """Send again what is in flight, except a snapshot, which the next one outdates."""
        self._waiting.extendleft(reversed(self._in_flight))
        self._waiting = deque(entry for entry in self._waiting if not entry.is_snapshot)
        self._in_flight.clear()
        self._size_in_flight = self._writes_in_flight = 0

    def _join_output(self, output: OutputWritten) -> bool:
        """Many runs that print line by line would otherwise outrun the writes that a portion allows."""
        entry = self._unsent.get(_key(output))
        size = _output_size(output)
        if entry is None or entry.size + size > _JOINED_CHARACTERS:
            return False
        earlier = entry.event
        assert type(earlier) is OutputWritten
        entries = None if earlier.entries is output.entries is None else earlier.logged + output.logged
        entry.event = replace(
            output,
            position=max(earlier.position, output.position),
            text=earlier.text + output.text,
            entries=entries,
            tail=output.tail or earlier.tail,
        )
        if output.tail and earlier.tail:
            size -= len(earlier.tail)
        entry.size += size
        self.sizes[OutputWritten] += size
        return True

    def _fits(self, size: int, writes: int) -> bool:
        return size <= self._portion.size and writes <= self._portion.writes


def outcome_size(outcome: Outcome) -> int:
    """The size of the outcome's result, commands, error and traceback."""
    values = len(outcome.result or b"") + len(outcome.commands or b"")
    return values + len(outcome.error or "") + len(outcome.traceback or "")


def _output_size(output: OutputWritten) -> int:
    entries = output.entries or ()
    texts = len(output.text) + len(output.tail or "")
    return texts + sum(_ENTRY_BYTES + len(e.message) + len(e.fields or "") for e in entries)


def _key(event: OutputWritten | ProgressReported) -> tuple[type[PoolEvent], int, int]:
    return type(event), event.run, event.attempt


def _cost_of(event: PoolEvent) -> tuple[int, int]:
    match event:
        case AttemptsEnded():
            size = _RECORD_BYTES * len(event.outcomes)
            writes = 0
            for outcome in event.outcomes:
                if outcome.result or outcome.ending != "succeeded" or outcome.error or outcome.commands:
                    size += outcome_size(outcome)
                    writes += outcome.ending != "succeeded"
            return size, writes
        case OutputWritten():
            return _RECORD_BYTES + _output_size(event), 1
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
