"""For `--watch`, the source watch notices a change of the files that the workers have loaded."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from glob import iglob
from importlib.util import cache_from_source
from typing import NamedTuple
from zlib import crc32

from sched_worker.config import Code
from sched_worker.system.reactor import Reactor

_QUIET_MILLISECONDS = 50
_LONGEST_BURST_MILLISECONDS = 300
"""An editor or a checkout writes several times, and one reload is to follow them all."""
_COMPARE_MILLISECONDS = 1000
"""The files are compared this often anyway, as a folder that a checkout has replaced gives no more events."""
_NEIGHBOURS = ("*.py", "*/*.py", "*/*/*.py")

log = logging.getLogger("sched")


class _Version(NamedTuple):
    status: tuple[int, ...] = ()
    checksum: int | None = None


class SourceWatch:
    """It watches the files' folders, as most editors save by putting a new file in the old one's place.

    An event only makes it compare the files. So it sees a change once, even one from before it began, and
    takes no notice of a module that each boot writes anew.
    """

    def __init__(
        self, reactor: Reactor, code: Code, boots: Callable[[], bool], on_change: Callable[[str], None]
    ) -> None:
        self._boots = boots
        self._on_change = on_change
        self._versions: dict[str, _Version] = {}
        self._folders: set[str] = set()
        self._changed_at = time.time()
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()
        self._wakeups, self._wakeup = os.pipe()
        reactor.watch(self._wakeups, self._compare)
        named = [*code.crontabs, *(name for name in code.modules if name.endswith(".py"))]
        self.add(map(os.path.abspath, named), loaded_after=self._changed_at)

    def add(self, paths: Iterable[str], loaded_after: float) -> None:
        new = [path for path in paths if path not in self._versions]
        for path in new:
            is_outdated = _changed_since(path, loaded_after)
            self._versions[path] = _Version() if is_outdated else _version_of(path, _Version())
        if folders := {os.path.dirname(os.path.realpath(path)) for path in new} - self._folders:
            self._folders |= folders
            self.close()
            self._stop = threading.Event()
            self._thread = threading.Thread(target=self._watch, name="sched-watch", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join()

    def _watch(self) -> None:
        from watchfiles import watch

        try:
            for _ in watch(
                *filter(os.path.isdir, self._folders.copy()),
                recursive=False,
                watch_filter=None,  # With one, a busy log in the folder would hold off the timeout.
                step=_QUIET_MILLISECONDS,
                debounce=_LONGEST_BURST_MILLISECONDS,
                rust_timeout=_COMPARE_MILLISECONDS,
                yield_on_timeout=True,
                stop_event=self._stop,
            ):
                os.write(self._wakeup, bytes(1))
        except (OSError, RuntimeError) as error:
            log.error("--watch has stopped: %s", error)

    def _compare(self) -> None:
        os.read(self._wakeups, 4096)
        now = time.time()
        known = self._versions
        self._versions = {path: _version_of(path, version) for path, version in known.items()}
        changed = [
            path for path, version in self._versions.items() if version.checksum != known[path].checksum
        ]
        for path in changed:
            # Python takes the bytecode for current if the size and the whole second are the same.
            with suppress(OSError):
                os.remove(cache_from_source(path))
        if not (changed or self._boots()):  # What it lacks may be a file that it has never loaded.
            changed = [path for path in self._neighbours() if _changed_since(path, self._changed_at)]
        if changed:
            self._changed_at = now
            self._on_change(min(changed))

    def _neighbours(self) -> set[str]:
        found = (
            os.path.join(f, name) for f in self._folders for p in _NEIGHBOURS for name in iglob(p, root_dir=f)
        )
        return {*found} - self._versions.keys()


def _version_of(path: str, known: _Version) -> _Version:
    try:
        found = os.stat(path)
        if (status := (found.st_ino, found.st_mtime_ns, found.st_size)) == known.status:
            return known
        with open(path, "rb") as file:
            return _Version(status, crc32(file.read()))
    except OSError:
        return _Version()


def _changed_since(path: str, instant: float) -> bool:
    try:
        return instant < os.stat(path).st_ctime <= time.time()
    except OSError:
        return False
