"""What a job changes in its process is put back when it ends, so that it cannot spoil the next job.

Reading all of that state after each run would take longer than a short job does. So the functions that
change it are wrapped, and note how to undo their work. Only a few attributes have to be compared.
"""

import os
import sys
import threading
from collections.abc import Callable, Container, Hashable
from functools import partial
from traceback import walk_stack
from typing import Any, NamedTuple

from sched_jobs.attempt import current
from sched_worker.system.patching import wrap

from .attributes import Attributes
from .settings import SETTINGS, Setting, Undo


class _Change(NamedTuple):
    undo: Undo
    runs: set[int | None]
    """It is undone when all of these have ended. None stands for a thread whose run is unknown."""


class ProcessState:
    def __init__(self, executing: Container[int | None]) -> None:
        """Make it before the user's code is imported, as that may keep references to the setters."""
        self._executing = executing
        self._changes: dict[tuple[str, Hashable], _Change] = {}
        self._lock = threading.RLock()
        self._is_noting = False
        self._boot_threads: set[int | None] = set()
        os.register_at_fork(after_in_child=self._forget)
        for setting in SETTINGS:
            self.watch(setting)

    def watch(self, setting: Setting) -> None:
        for name in setting.setters:
            if hasattr(setting.owner, name):  # Not every system has them all.
                wrap(setting.owner, name, partial(self._note_and_call, setting))

    def mark_usual(self) -> None:
        """The boot is over, and every job is to find the process as it is now."""
        self._attributes = Attributes()
        self._boot_threads = {thread.ident for thread in threading.enumerate()}
        self._is_noting = True

    def begin(self) -> None:
        """A run begins in an empty worker."""
        self._attributes.modules = len(sys.modules)

    def restore(self, run: int, is_last: bool) -> str | None:
        """Returns what could not be put back, if anything. `is_last` says that no other run is executing."""
        if is_last and not self._attributes.restore():
            return "the standard streams"
        return self._undo(run, is_last) if self._changes else None

    def _undo(self, run: int, is_last: bool) -> str | None:
        failure = None
        with self._lock:
            self._is_noting = False
            for key, change in reversed([*self._changes.items()]):
                change.runs.discard(run)
                if not change.runs or (is_last and change.runs == {None}):
                    del self._changes[key]
                    try:
                        change.undo()
                    except Exception:
                        failure, _ = key
            self._is_noting = True
        return failure

    def _note_and_call(
        self, setting: Setting, original: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        context = current.get()
        # What a thread or task from the boot changes, such as a refreshed token, is meant to stay.
        if context or (self._boot_threads and threading.get_ident() not in self._boot_threads):
            with self._lock:
                if self._is_noting and not (setting.stays_after_import and _is_importing()):
                    self._note(setting, context.run_id if context else None, args, kwargs)
        return original(*args, **kwargs)

    def _note(self, setting: Setting, run: int | None, args: Any, kwargs: Any) -> None:
        self._is_noting = False  # Saving may call the setter.
        try:
            key = setting.name, (part := setting.part(*args, **kwargs))
            if key not in self._changes and (undo := setting.save(part)):
                self._changes[key] = _Change(undo, set())
            if key in self._changes:
                self._changes[key].runs.add(run if run in self._executing else None)
        except (TypeError, ValueError, OSError):  # The setter will refuse these arguments too.
            pass
        finally:
            self._is_noting = True

    def _forget(self) -> None:
        """A job's forked child is free to do as it likes."""
        self._lock = threading.RLock()
        self._is_noting = False
        self._changes.clear()


def _is_importing() -> bool:
    return any(
        frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        for frame, _ in walk_stack(sys._getframe())
    )
