"""A worker has one event loop, which the user's code gets from its first import to its last hook.

The loop is made as late as possible, so that it follows the policy that the application sets, and so that a
worker with only sync jobs never imports asyncio.
"""

import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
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
        self._is_undecided = True
        self._is_needed = False
        """Whether hooks or jobs may have left something on the loop."""
        self._ask_policy: Callable[[], AbstractEventLoop] | None = None
        self._thread = threading.get_native_id()
        when_imported("asyncio", self._follow)

    def after_fork(self) -> None:
        self._thread = threading.get_native_id()

    def get(self) -> "AbstractEventLoop":
        """The loop, which is now the current one. From here on, the application cannot choose another."""
        loop = self._make_current()
        self._is_needed = True
        self._is_undecided = False
        return loop

    def end_boot(self) -> None:
        if self._ask_policy and not (self._is_needed and _is_open(self._loop)):
            self._is_needed = _is_open(self._current) or _is_open(self._loop)
            self._make_current()
        self._is_undecided = False

    def restore(self) -> bool:
        """Make it the current one again, whatever a job has set. Returns False if the job has closed it."""
        if self._loop is self._current and not (self._loop and self._loop.is_closed()):
            return True
        if self._is_needed and not _is_open(self._loop):
            return False
        if threading.get_native_id() == self._thread:
            self._make_current()
        return True

    def _make_current(self) -> "AbstractEventLoop":
        import asyncio

        if self._is_undecided and _is_open(self._current):
            self._loop = self._current
        if self._is_undecided and self._ask_policy and not _is_open(self._loop):
            with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                self._loop = self._ask_policy()  # A library may have taken one from the policy itself.
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        return self._loop

    def _follow(self, asyncio: Any) -> None:
        self._ask_policy = asyncio.get_event_loop
        for module in asyncio, asyncio.events:
            wrap(module, "get_event_loop", self._get_event_loop)
            wrap(module, "set_event_loop", self._set_event_loop)

    def _get_event_loop(self, original: Callable[[], Any]) -> Any:
        import asyncio

        if threading.get_native_id() != self._thread or asyncio._get_running_loop():
            return original()
        return self._current if _is_open(self._current) and not self._is_undecided else self._make_current()

    def _set_event_loop(self, original: Callable[[Any], None], loop: Any) -> None:
        original(loop)
        if threading.get_native_id() == self._thread:
            self._current = loop


def _is_open(loop: "AbstractEventLoop | None") -> bool:
    return loop is not None and not loop.is_closed()
