"""For `--watch`, the source watch notices a change of the files that the workers have loaded."""

import logging
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import cache_from_source
from queue import SimpleQueue

from sched_worker.config import Code
from sched_worker.system.reactor import Reactor

_QUIET_MILLISECONDS = 50
_LONGEST_BURST_MILLISECONDS = 300
"""An editor or a checkout writes several times, and one reload is to follow them all."""
_COMPARE_MILLISECONDS = 1000
"""The files are compared this often anyway, as a folder that a checkout has replaced gives no more events."""

log = logging.getLogger("sched")


class SourceWatch:
    """It watches the files' folders, as most editors save by putting a new file in the old one's place.

    An event only makes it compare times and sizes. So it sees a change once, even one from before it began.
    """

    def __init__(self, reactor: Reactor, code: Code, on_change: Callable[[str, bool], None]) -> None:
        """`on_change` is given a path, and whether a worker has loaded it."""
        self._on_change = on_change
        self._versions: dict[str, tuple[int, int] | None] = {}
        self._folders: set[str] = set()
        self._events: SimpleQueue[str] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()
        self._wakeups, self._wakeup = os.pipe()
        reactor.watch(self._wakeups, self._compare)
        named = [*code.crontabs, *(name for name in code.modules if name.endswith(".py"))]
        self.add(map(os.path.realpath, named), loaded_after=reactor.wall_time())

    def add(self, paths: Iterable[str], loaded_after: float) -> None:
        new = {path: _version_of(path) for path in paths if path not in self._versions}
        for path, version in new.items():
            is_outdated = version is not None and version[0] > loaded_after * 1e9
            self._versions[path] = None if is_outdated else version
        if folders := set(map(os.path.dirname, new)) - self._folders:
            self._folders |= folders
            self.close()
            self._stop = threading.Event()
            self._thread = threading.Thread(target=self._watch, name="sched-watch", daemon=True)
            self._thread.start()
        elif new:
            self._compare_soon()

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join()

    def _watch(self) -> None:
        from watchfiles import watch

        folders = [folder for folder in self._folders.copy() if os.path.isdir(folder)]
        try:
            for changes in watch(
                *folders,
                recursive=False,
                watch_filter=None,  # With one, a busy log in the folder would hold off the timeout.
                step=_QUIET_MILLISECONDS,
                debounce=_LONGEST_BURST_MILLISECONDS,
                rust_timeout=_COMPARE_MILLISECONDS,
                yield_on_timeout=True,
                stop_event=self._stop,
            ):
                for _, path in changes:
                    if path.endswith(".py"):
                        self._events.put(path)
                self._compare_soon()
        except (OSError, RuntimeError) as error:
            log.error("--watch has stopped: %s", error)

    def _compare_soon(self) -> None:
        os.write(self._wakeup, bytes(1))

    def _compare(self) -> None:
        os.read(self._wakeups, 4096)
        others = {self._events.get() for _ in range(self._events.qsize())} - self._versions.keys()
        versions = {path: _version_of(path) for path in self._versions}
        changed = [path for path, version in versions.items() if version != self._versions[path]]
        self._versions = versions
        for path in changed:
            # Python takes the bytecode for current if the size and the whole second are the same.
            with suppress(OSError):
                os.remove(cache_from_source(path))
        if changed or others:
            self._on_change(min(changed or others), bool(changed))


def _version_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
