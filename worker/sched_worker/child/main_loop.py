"""A worker has one event loop, which the user's code gets from its first import to its last hook.

The loop is made as late as possible, so that it follows the policy that the application sets, and so that a
worker with only sync jobs never imports asyncio.
"""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sched_worker.system.patching import when_imported, wrap

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class MainLoop:
    def __init__(self) -> None:
        """Make it on the main thread, before the user's code is imported."""
        self._loop: AbstractEventLoop | None = None
        self._current: AbstractEventLoop | None = None
        """The user's code has set this one last, as `asyncio.run` does for a while."""
        self._thread = threading.get_native_id()
        when_imported("asyncio", self._follow)

    def get(self) -> "AbstractEventLoop":
        """The loop, which is now the current one. If the user's code has closed it, it is another."""
        import asyncio

        if self._loop is None or self._loop.is_closed():
            is_offered = self._current and not self._current.is_closed()
            self._loop = self._current if self._current and is_offered else asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        return self._loop

    def restore(self) -> bool:
        """Make it the current one again, whatever a job has set. Returns False if the job has closed it."""
        if self._loop is None:
            return True
        if self._loop.is_closed():
            return False
        if self._current is not self._loop and threading.get_native_id() == self._thread:
            self.get()
        return True

    def _follow(self, asyncio: Any) -> None:
        for module in asyncio, asyncio.events:
            wrap(module, "get_event_loop", self._get_event_loop)
            wrap(module, "set_event_loop", self._set_event_loop)

    def _get_event_loop(self, original: Callable[[], Any]) -> Any:
        import asyncio

        if threading.get_native_id() != self._thread or asyncio._get_running_loop():
            return original()
        if self._loop and self._current and not self._current.is_closed():
            return self._current
        return self.get()

    def _set_event_loop(self, original: Callable[[Any], None], loop: Any) -> None:
        original(loop)
        if threading.get_native_id() == self._thread:
            self._current = loop
