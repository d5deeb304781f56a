"""The notifier hands the watcher's notices to the endpoints, and keeps the memory of both in the store."""

import logging
import threading
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

from msgspec import Struct, msgpack
from msgspec.structs import replace

from sched_jobs import Client, Refused, Unreachable
from sched_protocol.limits import MIB
from sched_protocol.requests import ReadIncidents, SaveIncidents

from .delivery import Endpoint, Unsent
from .incidents import Incident
from .services import Service
from .watch import Watcher

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_FLUSH_SECONDS = 1.0


class Memory(Struct, omit_defaults=True):
    """It is what was told or is yet to deliver, with no part of a URL. A new field needs a default."""

    incidents: list[Incident] = []
    read_until: float | None = None
    unsent: dict[str, list[Unsent]] = {}
    """They go by the key of their service."""


def pack(memory: Memory) -> bytes:
    """While it is too large, the older half of its longest list is left out."""
    incidents = sorted(memory.incidents, key=lambda each: (each.count > 0, each.seen_at))
    memory = replace(
        memory, incidents=incidents, unsent={key: [*each] for key, each in memory.unsent.items()}
    )
    while len(packed := zlib.compress(msgpack.encode(memory))) > MIB:
        lists: list[list[Incident] | list[Unsent]] = [*memory.unsent.values(), memory.incidents]
        longest = max(lists, key=lambda each: len(msgpack.encode(each)))
        del longest[: (len(longest) + 1) // 2]
    return packed


def unpack(packed: bytes | None) -> Memory:
    try:
        return msgpack.decode(zlib.decompress(packed), type=Memory) if packed else Memory()
    except (ValueError, zlib.error):
        log.warning("The stored incidents cannot be read, so open ones are told afresh.")
        return Memory()


class Notifier:
    """It saves only when something is told or delivered, since the history has the failures in between."""

    def __init__(self, client: Client, services: Iterable[Service]) -> None:
        self._client = client
        self._watcher = Watcher(client)
        self._changed = threading.Condition()
        self._changes = self._saved_changes = 0
        self._endpoints = [Endpoint(service, self._note_change) for service in services]
        self._memory: Memory | None = None
        """It is the watcher's, as of the last notices. Nothing is saved before the stored one is read."""

    def tasks(self) -> list[Callable[[], object]]:
        """Each needs a thread, so that neither a silent store nor a dead URL holds up an alert."""
        return [self._follow, self._keep_saved, *(endpoint.serve for endpoint in self._endpoints)]

    def flush(self) -> None:
        deadline = time.monotonic() + _FLUSH_SECONDS
        for endpoint in self._endpoints:
            endpoint.flush(deadline - time.monotonic())
        with self._changed:
            self._changed.wait_for(lambda: self._saved_changes == self._changes, deadline - time.monotonic())

    def _follow(self) -> NoReturn:
        watcher = self._watcher
        while True:
            if self._memory is None:
                with suppress(Refused, Unreachable):
                    self._restore()
            notices = watcher.poll(is_restored=self._memory is not None)
            with self._changed:  # No save may have an incident as told, and lack its notice.
                for endpoint in self._endpoints:
                    endpoint.post([Unsent(notice, watcher.host, time.time()) for notice in notices])
                if self._memory and (notices or (watcher.feed.read_until and not self._memory.read_until)):
                    self._memory = Memory(watcher.incidents.copies(), watcher.feed.read_until)
                    self._note_change()
            time.sleep(_POLL_SECONDS)

    def _restore(self) -> None:
        memory = unpack(self._client.request(ReadIncidents()))
        self._watcher.incidents.restore(memory.incidents, self._watcher.now())
        self._watcher.feed.read_until = memory.read_until
        with self._changed:
            for endpoint in self._endpoints:
                endpoint.post(memory.unsent.get(endpoint.key, []))
            self._memory = Memory(self._watcher.incidents.copies(), memory.read_until)

    def _note_change(self) -> None:
        with self._changed:
            self._changes += 1
            self._changed.notify_all()

    def _keep_saved(self) -> NoReturn:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._memory and self._saved_changes < self._changes)
                assert self._memory
                changes = self._changes
                memory = replace(self._memory, unsent={each.key: each.unsent() for each in self._endpoints})
            try:
                self._client.request(SaveIncidents(pack(memory)))
            except (Refused, Unreachable):
                time.sleep(_POLL_SECONDS)
                continue
            with self._changed:
                self._saved_changes = changes
                self._changed.notify_all()
