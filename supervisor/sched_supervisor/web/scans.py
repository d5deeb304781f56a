"""A scan reads much of the history, a chunk at a time. It goes on between a page's updates, and is kept.

So a page shows at once what has been found so far, and its updates do not read a million runs again.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass, replace
from math import inf
from typing import Any, Generic, TypeVar

from starlette.requests import Request

from .rendering import is_refresh

T = TypeVar("T")

_MOST_KEPT = 32
_PATIENCE_SECONDS = 10.0
"""A scan rests once no page has asked for it for this long."""
_REST = 10
"""Updates repeat a scan only after this many times what it took."""
_RECENT_SECONDS = 5.0


@dataclass(frozen=True)
class Finding(Generic[T]):
    value: T
    began_at: float
    is_done: bool = False
    is_kept: bool = False
    """An earlier request began its scan."""

    @property
    def as_of(self) -> float | None:
        """When it was true, if that is long enough ago to be worth saying."""
        return self.began_at if self.is_done and self.began_at < time.time() - _RECENT_SECONDS else None


class _Scan(Generic[T]):
    def __init__(self, walk: AsyncIterator[T], first: Finding[T], earlier: Finding[T] | None) -> None:
        self._walk = walk
        self._latest = first
        self._earlier = earlier
        self._cost = time.time() - first.began_at
        self._good_until = inf
        self._wanted_until = 0.0
        self._task: asyncio.Task[None] | None = None
        self._error: Exception | None = None

    @property
    def finding(self) -> Finding[T]:
        """A whole answer stands until the next is whole, so that counts do not start from 0 again."""
        if self._error:
            raise self._error
        return self._latest if self._latest.is_done else self._earlier or self._latest

    @property
    def is_wanted(self) -> bool:
        return time.monotonic() < self._wanted_until

    def serves(self, request: Request) -> bool:
        """Whoever loads a page asks about the present, and joins only a scan that is under way."""
        if is_refresh(request):
            return time.monotonic() < self._good_until
        return self.is_wanted and self._good_until == inf

    def stopgap(self, request: Request) -> Finding[T] | None:
        """What it has found may be shown until its successor is done, unless it is of an earlier visit."""
        is_fit = self._latest.is_done and (self.is_wanted or is_refresh(request))
        return replace(self._latest, is_kept=True) if is_fit else None

    def go_on(self) -> asyncio.Task[None]:
        self._wanted_until = time.monotonic() + _PATIENCE_SECONDS
        if self._task is None or (self._task.done() and self._good_until == inf):
            self._task = asyncio.create_task(self._advance())
        return self._task

    def stop(self) -> None:
        self._wanted_until = 0.0

    async def _advance(self) -> None:
        began = time.monotonic()
        try:
            async for value in self._walk:
                self._latest = replace(self._latest, value=value)
                if not self.is_wanted:
                    return
        except Exception as error:  # A page that is waiting shows it, and a later one begins anew.
            self._error = error
            self._good_until = self._wanted_until
            return
        finally:
            self._cost += time.monotonic() - began
        self._latest = replace(self._latest, is_done=True)
        self._good_until = time.monotonic() + _REST * self._cost


_scans: dict[Hashable, _Scan[Any]] = {}
_changes = 0
"""How often `forget` has been called."""


async def scan(request: Request, key: Hashable, walk: AsyncIterator[T], seconds: float) -> Finding[T]:
    """`walk` yields all that it has found after each chunk. A new one gets `seconds` beyond its first."""
    known = _scans.pop(key, None)
    if known and known.serves(request):
        finding = known.finding
        _scans[key] = known
        known.go_on()
        return replace(finding, is_kept=True)
    began_at, changes = time.time(), _changes
    first = Finding(await anext(walk), began_at)
    new = _Scan(walk, first, known.stopgap(request) if known else None)
    if changes == _changes:
        _scans[key] = new
    if len(_scans) > _MOST_KEPT:
        _scans.pop(next(iter(_scans))).stop()
    await asyncio.wait([new.go_on()], timeout=seconds)
    return new.finding


def forget() -> None:
    """Runs have been changed, and the page that changed them must show it."""
    global _changes
    _changes += 1
    while _scans:
        _scans.popitem()[1].stop()
