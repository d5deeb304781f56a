"""A worker tracks the child processes of runs side by side, as the pool cannot tell whose they are."""

import asyncio
import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from inspect import Signature, signature
from typing import Any

from sched_worker.system.patching import wrap
from sched_worker.system.process_tree import kill_marked, kill_trees

from .output.capture import OutputCapture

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
        self._started: dict[int, Callable[[], int | None]] = {}
        self._mark: str | None = None
        _current.set(self)

    def mark_for_kill(self) -> None:
        _marked_for_kill.append(self)

    @staticmethod
    def kill_all_marked() -> None:
        """Kill for all attempts at once: a search for each would outlast the grace of a bulk cancel."""
        with _killing:
            attempts = [_marked_for_kill.pop() for _ in range(len(_marked_for_kill))]
            kill_trees([pid for attempt in attempts for pid in attempt._running()])
            if marks := {attempt._mark for attempt in attempts if attempt._mark}:
                kill_marked(marks, (), _MARK)

    @contextmanager
    def starting(self, options: dict[str, Any]) -> Iterator[None]:
        """Change the options of a child, which is to be started in the block."""
        if options.get("env") is None:
            self._mark = self._mark or os.urandom(8).hex()
            options["env"] = os.environ | {_MARK: self._mark}
        with ExitStack() as stack:
            if ours := [name for name in ("stdout", "stderr") if self._is_output(options.get(name))]:
                options |= dict.fromkeys(ours, stack.enter_context(self._capture.relay(self._run)))
            yield

    def add(self, pid: int, exit_code: Callable[[], int | None]) -> None:
        for ended in self._started.copy().keys() - self._running():
            self._started.pop(ended, None)
        self._started[pid] = exit_code

    def _running(self) -> list[int]:
        return [pid for pid, exit_code in self._started.copy().items() if exit_code() is None]

    def _is_output(self, stream: Any) -> bool:
        return stream in (None, 1, 2, self._capture) or getattr(stream, "buffer", None) is self._capture


def watch_subprocesses(loop: asyncio.AbstractEventLoop) -> None:
    """Call this once: Python has no hook that gives a new child's id, or lets its output be redirected."""
    wrap(subprocess.Popen, "__init__", partial(_open, signature(subprocess.Popen.__init__)))
    if not isinstance(loop, asyncio.BaseEventLoop):  # uvloop does without Popen.
        wrap(loop, "subprocess_exec", _open_on_loop)
        wrap(loop, "subprocess_shell", _open_on_loop)
    os.register_at_fork(after_in_child=lambda: _current.set(None))  # A relay would die with the fork.


def _open(
    parameters: Signature, original: Callable[..., None], child: Any, /, *args: Any, **kwargs: Any
) -> None:
    if (subprocesses := _current.get()) is None:
        original(child, *args, **kwargs)
        return
    call = parameters.bind(child, *args, **kwargs)
    with subprocesses.starting(call.arguments):
        original(*call.args, **call.kwargs)
    subprocesses.add(child.pid, lambda: child.returncode)


async def _open_on_loop(original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    if (subprocesses := _current.get()) is None:
        return await original(*args, **options)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    with subprocesses.starting(options):
        transport, protocol = await original(*args, **options)
    subprocesses.add(transport.get_pid(), transport.get_returncode)
    return transport, protocol
