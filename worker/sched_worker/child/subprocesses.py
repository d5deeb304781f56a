"""A worker tracks the child processes of runs side by side, as the pool cannot tell whose they are."""

import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from functools import wraps
from inspect import signature
from typing import Any

from sched_worker.system.process_tree import kill_marked, kill_trees

from .capture import OutputCapture

_MARK = "SCHED_ATTEMPT_MARK"
"""This variable finds the processes that have lost their parent."""

_current: ContextVar["Subprocesses | None"] = ContextVar("sched_children", default=None)
_marked_for_kill: list["Subprocesses"] = []
_killing = threading.Lock()


class Subprocesses:
    """This collects the processes that the calling context starts, by `subprocess` or asyncio."""

    def __init__(self, run: int, capture: OutputCapture) -> None:
        self._run = run
        self._capture = capture
        self._started: set[subprocess.Popen[Any]] = set()
        self._mark: str | None = None
        _current.set(self)

    def mark_for_kill(self) -> None:
        _marked_for_kill.append(self)

    @staticmethod
    def kill_all_marked() -> None:
        """Kill for all attempts at once: a search for each would outlast the grace of a bulk cancel."""
        with _killing:
            attempts = [_marked_for_kill.pop() for _ in range(len(_marked_for_kill))]
            started = [child for attempt in attempts for child in attempt._started.copy()]
            kill_trees([child.pid for child in started if child.returncode is None])
            if marks := {attempt._mark for attempt in attempts if attempt._mark}:
                kill_marked(marks, (), _MARK)

    def start(
        self, child: "subprocess.Popen[Any]", options: dict[str, Any], spawn: Callable[[], None]
    ) -> None:
        """`spawn` goes by the options as they are when it is called."""
        if options.get("env") is None:
            self._mark = self._mark or os.urandom(8).hex()
            options["env"] = os.environ | {_MARK: self._mark}
        with ExitStack() as stack:
            if ours := [name for name in ("stdout", "stderr") if self._is_output(options.get(name))]:
                options |= dict.fromkeys(ours, stack.enter_context(self._capture.relay(self._run)))
            spawn()
        self._started -= {earlier for earlier in self._started.copy() if earlier.returncode is not None}
        self._started.add(child)

    def _is_output(self, stream: Any) -> bool:
        return stream in (None, 1, 2, self._capture) or getattr(stream, "buffer", None) is self._capture


def watch_popen() -> None:
    """Patch Popen, once: Python has no hook that gives a new child's id, or lets its output be redirected."""
    initialise = subprocess.Popen.__init__
    bind = signature(initialise).bind

    @wraps(initialise)
    def watched(child: "subprocess.Popen[Any]", /, *args: Any, **kwargs: Any) -> None:
        if (subprocesses := _current.get()) is None:
            initialise(child, *args, **kwargs)
        else:
            call = bind(child, *args, **kwargs)
            subprocesses.start(child, call.arguments, lambda: initialise(*call.args, **call.kwargs))

    subprocess.Popen.__init__ = watched  # type: ignore[assignment]
    os.register_at_fork(after_in_child=lambda: _current.set(None))  # A relay would die with the fork.
