"""Keeps events for their subscribers. One that reads slowly loses the oldest, and is told so."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice

from sched_protocol.errors import InvalidRequest
from sched_protocol.limits import MIB
from sched_protocol.pools import Announced
from sched_protocol.records import RUNS_CHANNEL, Event, moment
from sched_protocol.requests import PIECE, EventPage, ReadEvents
from sched_protocol.values import pack

from ..core.clock import Clock
from ..core.model import Change
from .mail import Outbox

SUBSCRIPTIONS = 1000
KEPT_EVENTS = 10_000
_KEPT_BYTES = 8 * MIB
_LAPSE_SECONDS = 300.0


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

    def add(self, events: Sequence[Event]) -> None:
        self.events += events
        self.size += sum(len(event.packed_data) for event in events)
        while len(self.events) > KEPT_EVENTS or self.size > _KEPT_BYTES:
            self.drop_oldest()

    def drop_oldest(self) -> None:
        self.size -= len(self.events.popleft().packed_data)
        self.first += 1


class Feed:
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
        events = list(islice(subscription.events, PIECE))
        missed = None if lapsed else max(subscription.first - cursor, 0)
        return EventPage(events, subscription.first + len(events), missed)

    def unsubscribe(self, name: str) -> None:
        self._subscriptions.pop(name, None)

    def unread(self) -> list[str]:
        return [name for name, subscription in self._subscriptions.items() if subscription.events]

    def publish(self, outbox: Outbox) -> None:
        if not self._subscriptions:
            return
        self._drop_lapsed()
        at = moment(self._clock.wall)
        for fact in outbox.facts:
            if type(fact) is Announced:
                for reader in self._readers(fact.channel, fact.event):
                    reader.add([Event(fact.channel, fact.event, at, fact.run, fact.job, fact.data)])
        for change in outbox.changes:
            if readers := self._readers(RUNS_CHANNEL, change.milestone):
                events = [Event(RUNS_CHANNEL, change.milestone, at, *details) for details in _details(change)]
                for reader in readers:
                    reader.add(events)

    def _readers(self, channel: str, event: str) -> list[_Subscription]:
        return [reader for reader in self._subscriptions.values() if reader.wants(channel, event)]

    def _subscribe(self, request: ReadEvents) -> _Subscription:
        self._drop_lapsed()
        if len(self._subscriptions) >= SUBSCRIPTIONS:
            raise InvalidRequest(f"there are already {SUBSCRIPTIONS:,} subscriptions, which is the limit")
        subscription = _Subscription(request.channel, request.names, request.cursor or 0)
        self._subscriptions[request.subscription] = subscription
        return subscription

    def _drop_lapsed(self) -> None:
        oldest = self._clock.monotonic - _LAPSE_SECONDS
        self._subscriptions = {
            name: kept for name, kept in self._subscriptions.items() if kept.read_at >= oldest
        }


def _details(change: Change) -> Iterator[tuple[int, str, bytes]]:
    # A run may have moved on since the change, so its attempt comes from the outcome where there is one.
    for index, run in enumerate(change.runs):
        if change.outcomes:
            attempt = change.outcomes[index].attempt
        else:
            attempt = 0 if change.milestone == "queued" else run.attempts
        yield run.id, run.job, _data(change.reason, attempt, run.schedule)


@lru_cache(maxsize=64)
def _data(error: str | None, attempt: int, schedule: str | None) -> bytes:
    return pack({"error": error, "attempt": attempt, "schedule": schedule}, "the event")
