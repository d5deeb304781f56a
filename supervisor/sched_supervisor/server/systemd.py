"""Tells systemd that the service is ready, alive or stopping. Without systemd it does nothing."""

import os
import socket
from contextlib import suppress

from sched_worker.system.reactor import Reactor

from .blocking import BlockingCalls


class Systemd:
    def __init__(self, reactor: Reactor, blocking: BlockingCalls) -> None:
        self._blocking = blocking
        # Taken out of the environment, so that no job speaks for the service.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self._reactor = reactor
        self._watchdog_seconds = int(os.environ.pop("WATCHDOG_USEC", 0)) / 1e6
        if self._watchdog_seconds:
            self._feed_watchdog()

    def tell(self, message: str) -> None:
        if self._address:
            address = "\0" + self._address[1:] if self._address.startswith("@") else self._address
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, address)

    def _feed_watchdog(self) -> None:
        if not self._blocking.is_stalled:
            self.tell("WATCHDOG=1")
        self._reactor.after(self._watchdog_seconds / 3, self._feed_watchdog)
