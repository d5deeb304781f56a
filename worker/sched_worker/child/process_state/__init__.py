"""What a job changes in its process is put back when it ends, so that it cannot spoil the next job.

Reading all of that state after each run would take longer than a short job does. So the functions that
change it are wrapped, and note how to undo their work. Only a few attributes have to be compared.
"""

import importlib
import os
import sys
import threading
from collections.abc import Callable, Collection, Hashable
from functools import partial
from traceback import walk_stack
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from sched_jobs.attempt import current
from sched_worker.system.patching import FIND_AND_LOAD, IMPORTLIB, when_imported, wrap

from .attributes import Attributes
from .settings import OF_MODULES, SETTINGS, Setting, Undo


class _Change(NamedTuple):
    undo: Undo
    runs: set[int]
    """It is undone when all of these have ended."""


class ProcessState:
    def __init__(self, executing: Collection[int]) -> None:
        """Make it before the user's code is imported, as that may keep references to the setters."""
        self._executing = executing
        self._changes: dict[tuple[str, Hashable], _Change] = {}
        self._suspects: set[int] = set()
        """One of these runs, which are still executing, may have changed an attribute."""
        self._thread_runs: WeakKeyDictionary[threading.Thread, int] = WeakKeyDictionary()
        self._lock = threading.RLock()
        self._is_noting = False
        os.register_at_fork(after_in_child=self._forget)
        self.watch(*SETTINGS)
        for name, setting_of in OF_MODULES.items():
            when_imported(name, partial(self._watch_module, setting_of))

    def watch(self, *settings: Setting) -> None:
        for setting in settings:
            for name in setting.setters:
                if hasattr(setting.owner, name):  # Not every system has them all.
                    wrap(setting.owner, name, partial(self._note_and_call, setting))

    def mark_usual(self) -> None:
        """The boot is over, and every job is to find the process as it is now."""
        self._attributes = Attributes()
        self._is_noting = True
        wrap(threading.Thread, "start", self._start_thread)
        wrap(vars(importlib)["_bootstrap"], FIND_AND_LOAD, self._attributes.import_, IMPORTLIB)

    def restore(self, run: int) -> str | None:
        """The run is no longer executing. Returns what could not be put back, if anything."""
        if not (self._changes or self._suspects or self._attributes.have_changed()):
            return None
        with self._lock:
            self._is_noting = False
            if not self._suspects and self._attributes.have_changed():
                self._suspects = {*self._executing}
            self._suspects.intersection_update([*self._executing])
            failure = None if self._suspects else self._attributes.restore()
            for key, change in reversed([*self._changes.items()]):
                change.runs.discard(run)
                if not change.runs:
                    del self._changes[key]
                    try:
                        change.undo()
                    except Exception:
                        failure, _ = key
            self._is_noting = True
        return failure

    def _watch_module(self, setting_of: Callable[[Any], Setting], module: Any) -> None:
        self.watch(setting_of(module))

    def _calling_run(self) -> int | None:
        """What a thread or a task from the boot changes, such as a refreshed token, is meant to stay."""
        context = current.get()
        run = context.run_id if context else self._thread_runs.get(threading.current_thread())
        if run and not context and run not in self._executing and len(runs := [*self._executing]) == 1:
            return runs[0]  # The thread belongs to a pool that an earlier job has started.
        return run if run in self._executing else None

    def _start_thread(self, original: Callable[[Any], None], thread: threading.Thread) -> None:
        if run := self._calling_run():
            self._thread_runs[thread] = run
        original(thread)

    def _note_and_call(
        self, setting: Setting, original: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        if self._executing and (run := self._calling_run()):
            with self._lock:
                if self._is_noting and not (setting.stays_after_import and _is_importing()):
                    self._note(setting, run, args, kwargs)
        return original(*args, **kwargs)

    def _note(self, setting: Setting, run: int, args: Any, kwargs: Any) -> None:
        self._is_noting = False  # Saving may call the setter.
        try:
            key = setting.name, (part := setting.part(*args, **kwargs))
            if key not in self._changes and (undo := setting.save(part)):
                self._changes[key] = _Change(undo, set())
            if key in self._changes:
                self._changes[key].runs.add(run)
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
    return any(frame.f_code.co_name == FIND_AND_LOAD for frame, _ in walk_stack(sys._getframe()))
