"""A supervisor claims its process's signals, limits, environment and exit, and reports on it to systemd.

Besides `Process`, only `serve` (the log) and `dashboard_of` (its token) change the process as a whole.
"""

import gc
import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from sched_worker.pool.signals import SignalHandler, hold_signals
from sched_worker.pool.workers.manager import WorkerManager
from sched_worker.system.reactor import Reactor
from sched_worker.system.resources import allow_many_descriptors

from .blocking import BlockingCalls

_OBJECTS_BETWEEN_COLLECTIONS = 10_000
"""A large turn makes thousands of objects that live until its end, with hardly a cycle among them."""


class Process:
    def __init__(self) -> None:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        self.descriptors = allow_many_descriptors()
        self.reactor = Reactor()
        """It takes over the delivery of signals, and reaps every child."""
        # These are taken out of the environment, so that no job speaks for the service.
        self._systemd_address = os.environ.pop("NOTIFY_SOCKET", "")
        self._watchdog_seconds = int(os.environ.pop("WATCHDOG_USEC", 0)) / 1e6

    def export_state_folder(self, path: str) -> None:
        """Let the clients in workers and sidecars find this supervisor."""
        os.environ["SCHED_STATE"] = path

    def hold_signals(self) -> None:
        hold_signals(self.reactor)

    def handle_signals(
        self, manager: WorkerManager, grace: float, on_stop: Callable[[], None]
    ) -> SignalHandler:
        return SignalHandler(self.reactor, manager, grace, "the supervisor", on_stop)

    def notify_systemd(self, message: str) -> None:
        """Without systemd, this does nothing."""
        if address := self._systemd_address:
            address = "\0" + address[1:] if address.startswith("@") else address
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, address)

    def feed_systemd_watchdog(self, blocking: BlockingCalls) -> None:
        """Feed it from now on, except while a call to the store has stalled."""
        if self._watchdog_seconds:
            if not blocking.is_stalled:
                self.notify_systemd("WATCHDOG=1")
            self.reactor.after(self._watchdog_seconds / 3, lambda: self.feed_systemd_watchdog(blocking))

    def report_failure(self, error: Exception) -> None:
        logging.getLogger("sched").error("%s", error)

    def exit_now(self, code: int) -> NoReturn:
        logging.shutdown()
        os._exit(code)
