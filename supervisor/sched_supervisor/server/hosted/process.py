"""A hosted supervisor's process reports to its host, and stops when that says so or is gone."""

import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sched_protocol.wire import encode, frame
from sched_supervisor.server.process import Process
from sched_worker.pool.signals import SignalHandler
from sched_worker.pool.workers.manager import WorkerManager
from sched_worker.system.pid_lock import LockHeld

from .messages import STOP_NOW, Failed, FolderTaken, Ready, Report

_CHECK_SECONDS = 0.2
_PR_SET_CHILD_SUBREAPER = 36


class HostedProcess(Process):
    def __init__(self, host: int) -> None:
        super().__init__()
        self._host = host
        self._channel = socket.socket(fileno=sys.stdin.fileno())
        self._was_signalled = False
        self._has_a_role = False
        self._has_reported_ready = False
        _adopt_orphans()

    def report_failure(self, error: Exception) -> None:
        cause = str(error).encode(errors="backslashreplace").decode()
        self._report(FolderTaken() if isinstance(error, LockHeld) else Failed(cause))

    def handle_signals(
        self, manager: WorkerManager, grace: float, on_stop: Callable[[], None]
    ) -> SignalHandler:
        self._manager = manager
        self._signals = super().handle_signals(manager, grace, on_stop)
        for number in signal.SIGTERM, signal.SIGINT:
            self.reactor.on_signal(number, partial(self._on_signal, number))
        self.reactor.watch(self._channel.fileno(), self._on_order)
        self.reactor.soon(self._check)
        return self._signals

    def notify_systemd(self, message: str) -> None:
        """The host is this process's service manager, and it alone speaks to systemd."""
        if message == "READY=1":
            self._has_a_role = True
            self._report_if_ready()

    def _report_if_ready(self) -> None:
        """A standby has its role before its workers have booted."""
        if self._has_a_role and self._manager.is_serving and not self._has_reported_ready:
            self._has_reported_ready = True
            self._report(Ready())

    def _report(self, report: Report) -> None:
        with suppress(OSError):  # The host may be gone.
            self._channel.sendall(frame(encode(report)))

    def _on_signal(self, number: int) -> None:
        """A signal to the process group also makes the host ask for a stop, which must not count as two."""
        if self._was_signalled and self._manager.stopping:
            self._signals.stop_now()
        elif number == signal.SIGTERM:  # After Ctrl-C the host may have requests to finish, which need us.
            self._signals.stop()
        self._was_signalled = True

    def _on_order(self) -> None:
        order = b""
        with suppress(ConnectionError):
            order = self._channel.recv(1)
        if not order:
            self.reactor.unwatch(self._channel.fileno())
        if order == STOP_NOW:
            self._signals.stop_now()
        else:
            self._signals.stop()

    def _check(self) -> None:
        if os.getppid() != self._host:  # The channel stays open if a fork of the host has inherited it.
            self._signals.stop()
        self._report_if_ready()
        self.reactor.after(_CHECK_SECONDS, self._check)


def _adopt_orphans() -> None:
    """What jobs leave behind would else go to PID 1, which may be a web server that reaps nothing."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
