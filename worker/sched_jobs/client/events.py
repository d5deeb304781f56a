"""A subscription reads the events of one channel as they happen."""

import os
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Self

from sched_jobs import checks
from sched_jobs.transport import Transport
from sched_protocol.durations import Duration, seconds
from sched_protocol.errors import InvalidRequest, Unreachable
from sched_protocol.limits import EVENT_NAMES
from sched_protocol.records import Event
from sched_protocol.requests import ReadEvents, Unsubscribe
from sched_protocol.values import pack

from .sync_async import Awaiting, Blocking, Connected, Steps, operation, send

MISSED = "sched.missed"
"""An event of this name stands for dropped ones. Its data is `{"count": n}`, with None for unknown."""


class _EventReader(Connected):
    def __init__(
        self, transport: Transport, channel: str, names: str | Iterable[str], timeout: Duration | None
    ) -> None:
        self._via = transport
        self._id = os.urandom(12).hex()
        self._channel = checks.name(channel, "channel")
        self._names = tuple(checks.name(name, "names") for name in checks.several(names))
        if len(self._names) > EVENT_NAMES:
            raise InvalidRequest(f"names takes {EVENT_NAMES} at most: leave it out to get all events")
        self._timeout = None if timeout is None else seconds(timeout, "timeout")
        self._cursor: int | None = None
        self._unread: deque[Event] = deque()
        self._closed = False

    @operation
    def get(self, timeout: Duration | None = None) -> Steps[Event | None]:
        """The next event, or None if there is none in time or the subscription is closed."""
        for wait in self._polls(timeout):
            if self._unread or self._closed:
                break
            yield from self._open()
            yield from self._read(wait)
        return self._unread.popleft() if self._unread else None

    def _open(self) -> Steps[None]:
        if self._cursor is None:
            yield from self._read(wait=0)

    def _read(self, wait: float) -> Steps[None]:
        opening = self._cursor is None
        page = yield from send(ReadEvents(self._id, self._channel, self._names, self._cursor, wait))
        self._cursor = page.cursor
        if page.missed != 0 and not opening:
            count = pack({"count": page.missed}, "the count")
            self._unread.append(Event(self._channel, MISSED, datetime.now(UTC), None, None, count))
        self._unread += page.events

    def _close(self, error: BaseException | None = None) -> Steps[None]:
        was_open = self._cursor is not None and not self._closed
        self._closed = True
        self._unread.clear()
        if was_open and not isinstance(error, Unreachable):
            yield Unsubscribe(self._id)


class Subscription(_EventReader, Blocking, Iterator[Event]):
    """A subscription iterates over the events since it was made. One that is not closed lapses."""

    def open(self) -> Self:
        self._perform(self._open())
        return self

    def close(self) -> None:
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(Unreachable):
            self._perform(self._close(error))

    def __next__(self) -> Event:
        if (event := self.get(self._timeout)) is None:
            raise StopIteration
        return event


class AsyncSubscription(_EventReader, Awaiting, AsyncIterator[Event]):
    """This subscription iterates over the events since it was entered, or since it was first read."""

    async def aclose(self) -> None:
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        await self._perform(self._open())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(Unreachable):
            await self._perform(self._close(error))

    async def __anext__(self) -> Event:
        if (event := await self.get(self._timeout)) is None:
            raise StopAsyncIteration
        return event
