"""Events are kept for their subscribers. One that reads slowly loses the oldest, and learns how many."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice

from sched_protocol.errors import InvalidRequest
from sched_protocol.limits import MIB
from sched_protocol.pool.messages import EventEmitted
from sched_protocol.records import RUNS_CHANNEL, Event, to_datetime
from sched_protocol.requests import CHUNK, EventPage, ReadEvents
from sched_protocol.values import pack
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import RunChange

from .turn import TurnResult

SUBSCRIPTIONS = 1000
_KEPT_EVENTS = 10_000
_KEPT_BYTES = 8 * MIB
_ALL_EVENTS = 1_000_000
_ALL_BYTES = 256 * MIB
"""Many subscriptions share these evenly. The smallest share still holds the largest event."""
_LAPSE_SECONDS = 300.0
"""A subscription that is not read for this long is dropped."""


@dataclass(slots=True)
class _Subscription:
    channel: str
    names: tuple[str, ...]
    first: int
    """The number of the oldest event kept."""
    read_at: float = 0.0
    events: deque[Event] = field(default_factory=deque)
    size: int = 0

    def wants(self, channel: str, event: str) -> bool:
        named = not self.names or event in self.names
        return named and (channel == self.channel or fnmatchcase(channel, self.channel))

    def add(self, events: Sequence[Event], size: int, missed: int) -> None:
        """The `missed` ones came just before these, and so push out all that is older."""
        if missed:
            self.first += len(self.events) + missed
            self.events.clear()
            self.size = 0
        self.events += events
        self.size += size

    def trim(self, most_events: int, most_bytes: int) -> None:
        while len(self.events) > most_events or self.size > most_bytes:
            self.drop_oldest()

    def drop_oldest(self) -> None:
        self.size -= len(self.events.popleft().packed_data)
        self.first += 1


class Subscriptions:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._subscriptions: dict[str, _Subscription] = {}

    def read(self, request: ReadEvents) -> EventPage:
        """The cursor acknowledges all before it, so a page that is lost can be read again."""
        cursor = request.cursor or 0
        subscription = self._subscriptions.get(request.subscription)
        lapsed = subscription is None and request.cursor is not None
        subscription = subscription or self._subscribe(request)
        subscription.read_at = self._clock.monotonic
        while subscription.events and subscription.first < cursor:
            subscription.drop_oldest()
        events = list(islice(subscription.events, CHUNK))
        missed = None if lapsed else max(subscription.first - cursor, 0)
        return EventPage(events, subscription.first + len(events), missed)

    def unsubscribe(self, name: str) -> None:
        self._subscriptions.pop(name, None)

    def unread(self) -> list[str]:
        return [name for name, subscription in self._subscriptions.items() if subscription.events]

    def publish(self, result: TurnResult) -> None:
        if not self._subscriptions:
            return
        self._drop_lapsed()
        at = to_datetime(self._clock.wall)
        for emitted in result.events:
            if type(emitted) is EventEmitted:
                event = Event(emitted.channel, emitted.event, at, emitted.run, emitted.job, emitted.data)
                self._deliver([event], self._readers(emitted.channel, emitted.event))
        for change in result.changes:
            if readers := self._readers(RUNS_CHANNEL, change.milestone):
                most_events, _ = self._share
                missed = max(len(change.runs) - most_events, 0)
                self._deliver(list(_run_events(change, at, start=missed)), readers, missed)

    @property
    def _share(self) -> tuple[int, int]:
        """How many events and bytes each subscription may keep."""
        count = len(self._subscriptions) or 1
        return min(_KEPT_EVENTS, _ALL_EVENTS // count), min(_KEPT_BYTES, _ALL_BYTES // count)

    def _deliver(self, events: list[Event], readers: list[_Subscription], missed: int = 0) -> None:
        size = sum(len(event.packed_data) for event in events)
        share = self._share
        for reader in readers:
            reader.add(events, size, missed)
            reader.trim(*share)

    def _readers(self, channel: str, event: str) -> list[_Subscription]:
        return [reader for reader in self._subscriptions.values() if reader.wants(channel, event)]

    def _subscribe(self, request: ReadEvents) -> _Subscription:
        self._drop_lapsed()
        if len(self._subscriptions) >= SUBSCRIPTIONS:
            raise InvalidRequest(f"there are already {SUBSCRIPTIONS:,} subscriptions, which is the limit")
        subscription = _Subscription(request.channel, request.names, request.cursor or 0)
        self._subscriptions[request.subscription] = subscription
        share = self._share
        for other in self._subscriptions.values():
            other.trim(*share)
        return subscription

    def _drop_lapsed(self) -> None:
        oldest = self._clock.monotonic - _LAPSE_SECONDS
        for name in [name for name, each in self._subscriptions.items() if each.read_at < oldest]:
            del self._subscriptions[name]


def _run_events(change: RunChange, at: datetime, start: int) -> Iterator[Event]:
    # A run may have moved on since the change, so its attempt comes from the outcome where there is one.
    for index, run in enumerate(change.runs[start:], start):
        if change.outcomes:
            attempt = change.outcomes[index].attempt
        else:
            attempt = 0 if change.milestone == "queued" else run.attempts
        data = _data(change.error, change.reason, attempt, run.schedule)
        yield Event(RUNS_CHANNEL, change.milestone, at, run.id, run.job, data)


@lru_cache(maxsize=64)
def _data(error: str | None, reason: str | None, attempt: int, schedule: str | None) -> bytes:
    return pack({"error": error, "reason": reason, "attempt": attempt, "schedule": schedule}, "the event")
