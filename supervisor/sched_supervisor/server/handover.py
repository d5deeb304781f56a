"""A helper thread waits on its doorbell, and hands its results over to the reactor."""

import select
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from sched_worker.system.reactor import Reactor


class Doorbell:
    """Any thread may ring it. It is closed once none of them has it any more."""

    def __init__(self) -> None:
        self._receiver, self._sender = socket.socketpair()
        self._receiver.setblocking(False)
        self._sender.setblocking(False)

    def fileno(self) -> int:
        return self._receiver.fileno()

    def ring(self) -> None:
        with suppress(OSError):
            self._sender.send(b".")

    def clear(self) -> None:
        with suppress(BlockingIOError):
            self._receiver.recv(65536)

    def wait(self, seconds: float, *descriptors: int) -> None:
        """Return when it rings, when one of the descriptors is readable, or when the time is up."""
        poll = select.poll()
        for descriptor in self.fileno(), *descriptors:
            poll.register(descriptor, select.POLLIN)
        poll.poll(max(seconds, 0) * 1000)
        self.clear()

    def __del__(self) -> None:
        # Were it closed while another thread has it, a ring could reach the next owner of the descriptor.
        self._receiver.close()
        self._sender.close()


class Handover:
    """Any thread may post a callback, which the reactor then calls unless this was closed."""

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._callbacks: deque[Callable[[], None]] = deque()
        self._doorbell = Doorbell()
        reactor.watch(self._doorbell.fileno(), self._call)

    def post(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        self._doorbell.ring()

    def close(self) -> None:
        self._reactor.unwatch(self._doorbell.fileno())

    def _call(self) -> None:
        self._doorbell.clear()
        for _ in range(len(self._callbacks)):
            self._callbacks.popleft()()
