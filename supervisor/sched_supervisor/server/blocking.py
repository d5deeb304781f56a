"""A background thread keeps the reactor running while the main thread waits for the store."""

import threading
from collections.abc import Callable
from time import monotonic, sleep

from sched_worker.system.reactor import Reactor

_PROMPT_SECONDS = 0.03
"""The background thread takes over from a call that has lasted this long."""
_IDLE_SECONDS = 0.5
"""It looks only this often while little happens. Waking it for each call would slow the calls."""
_TICK_SECONDS = 0.1
_SILENT_SECONDS = 2.0
_STALLED_SECONDS = 120.0
"""This is longer than any timeout of the store's own."""


class BlockingCalls:
    """Each call that may block goes in a `with` block. If one lasts, the background thread runs the reactor.

    A lock gives the reactor, and all that its callbacks use, to one thread at a time. So code in such a block
    touches none of that, and no callback enters a block or uses the store.
    """

    def __init__(self, reactor: Reactor, on_blocked: Callable[[], None]) -> None:
        """The background thread calls `on_blocked` before each of its waits."""
        self._reactor = reactor
        self._on_blocked = on_blocked
        self._lock = threading.Lock()
        self._lock.acquire()
        self._since: float | None = None
        self._calls = 0
        self._failure: BaseException | None = None
        threading.Thread(target=self._watch, name="sched-loop", daemon=True).start()

    @property
    def seconds(self) -> float:
        """How long the current call has lasted."""
        since = self._since
        return 0.0 if since is None else monotonic() - since

    @property
    def silence(self) -> str | None:
        """The message for clients, once the call has lasted too long to be just slow."""
        if (seconds := self.seconds) < _SILENT_SECONDS:
            return None
        return f"The store has not answered for {seconds:.0f} s."

    @property
    def is_stalled(self) -> bool:
        """Whether the call should have failed by now, so that only a restart may help."""
        return self.seconds >= _STALLED_SECONDS

    def __enter__(self) -> None:
        self._calls += 1
        self._since = monotonic()
        self._lock.release()

    def __exit__(self, *_: object) -> None:
        """Raises what a callback has raised meanwhile."""
        self._since = None
        if not self._lock.acquire(False):
            self._reactor.wake()
            self._lock.acquire()
        if self._failure:
            failure = self._failure
            self._failure = None
            raise failure

    def _watch(self) -> None:
        pause = _PROMPT_SECONDS
        while True:
            calls = self._calls
            sleep(pause)
            is_idle = self._since is None and self._calls <= calls + 1
            pause = min(2 * pause, _IDLE_SECONDS) if is_idle else _PROMPT_SECONDS
            if self.seconds >= _PROMPT_SECONDS and self._lock.acquire(False):
                try:
                    self._run_reactor()
                except BaseException as error:
                    self._failure = error
                    return
                finally:
                    self._lock.release()

    def _run_reactor(self) -> None:
        while self._since is not None:
            self._reactor.claim_signals()
            self._on_blocked()
            self._reactor.wait(_TICK_SECONDS)
