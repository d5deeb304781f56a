"""The watchdog is a process that kills a leased pool's workers, and all that they started, for the pool.

It acts when the pool has not renewed its deadline, because it is frozen or blocked, and when the pool dies.
It shares no interpreter with a job, so a job that holds the GIL is safe.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from math import inf, modf
from time import CLOCK_MONOTONIC, monotonic

from sched_worker.system.pipe_writer import PipeWriter
from sched_worker.system.process_tree import kill_marked, kill_trees
from sched_worker.system.reactor import Reactor

_RESTART_SECONDS = 0.1
_UNREAD_BYTES = 256 * 1024
"""A watchdog that has left so much unread is replaced."""
_SIGEV_SIGNAL = 0
_TIMER_ABSTIME = 1


class LeaseWatchdog:
    """The pool starts the watchdog process, instructs it and restarts it through this."""

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._deadline = inf
        self._marks: dict[int, str] = {}
        self._start()

    def watch(self, pid: int, mark: str) -> None:
        self._marks[pid] = mark
        self._send(f"watch {pid} {mark}")

    def forget(self, pid: int) -> None:
        if self._marks.pop(pid, None):
            self._send(f"forget {pid}")

    def set_deadline(self, deadline: float) -> None:
        """The deadline is on the monotonic clock, which processes share."""
        if deadline != self._deadline:
            self._deadline = deadline
            self._send(f"until {deadline}")

    def close(self) -> None:
        self._writer.abandon()
        self._pipe.close()

    def _start(self) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        child = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
        )
        child.returncode = 0  # the reactor reaps it, and Popen must not try
        assert child.stdin
        self._pid = child.pid
        self._pipe = child.stdin
        self._writer = PipeWriter(self._reactor, self._pipe.fileno())
        self._reactor.on_exit(child.pid, lambda _: self._reactor.after(_RESTART_SECONDS, self._restart))
        for pid, mark in self._marks.items():
            self.watch(pid, mark)
        self._send(f"until {self._deadline}")

    def _restart(self) -> None:
        self.close()
        self._start()

    def _send(self, line: str) -> None:
        """A line that is dropped does no harm, as the watchdog's successor is told everything."""
        if self._writer.unsent < _UNREAD_BYTES:
            self._writer.write(f"{line}\n".encode())
        else:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)


def main() -> None:
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:  # a service manager sends them to all
        signal.signal(number, signal.SIG_IGN)
    thaw_at = _thawing_timer()
    marks: dict[int, str] = {}
    deadline = inf
    unread = b""
    while True:
        select.select([0], [], [], None if deadline == inf else max(deadline - monotonic(), 0))
        if not select.select([0], [], [], 0)[0]:  # asked anew, as a wait that a signal ends does not look
            _kill_workers(marks)
            deadline = inf
            continue
        if not (data := os.read(0, 65536)):
            _kill_workers(marks)
            return
        *lines, unread = (unread + data).split(b"\n")
        for line in lines:
            match line.decode().split(" ", 2):
                case "watch", pid, mark:
                    marks[int(pid)] = mark
                case "forget", pid:
                    del marks[int(pid)]
                case "until", time:
                    deadline = float(time)
                    thaw_at(deadline)


def _kill_workers(marks: dict[int, str]) -> None:
    if marks:
        kill_trees(marks.keys())
        kill_marked(set(marks.values()), marks.keys())


def _thawing_timer() -> Callable[[float], object]:
    """Make a kernel timer that sends SIGCONT, so that even a stopped watchdog keeps its deadline."""
    if sys.platform != "linux":
        return lambda deadline: None

    class Event(ctypes.Structure):
        _fields_ = (("value", ctypes.c_void_p), ("signal", ctypes.c_int), ("how", ctypes.c_int * 13))

    signal.signal(signal.SIGCONT, lambda *_: None)  # or a wait would not count the time spent stopped
    library = ctypes.CDLL("librt.so.1", use_errno=True)
    timer = ctypes.c_void_p()
    event = Event(None, signal.SIGCONT, (_SIGEV_SIGNAL,))
    if library.timer_create(CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(timer)):
        raise OSError(ctypes.get_errno(), "cannot make a kernel timer")

    def arm(deadline: float) -> None:
        fraction, seconds = (0.0, 0.0) if deadline == inf else modf(deadline)
        setting = (ctypes.c_long * 4)(0, 0, int(seconds), int(fraction * 1e9))
        library.timer_settime(timer, _TIMER_ABSTIME, setting, None)

    return arm


if __name__ == "__main__":
    main()
