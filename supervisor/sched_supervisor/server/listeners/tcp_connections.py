"""ZeroMQ accepts connections without any limit, so they are counted and kept down here."""

import ctypes
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

import zmq
from zmq.utils.monitor import recv_monitor_message

from sched_protocol.remote.messages import has_message
from sched_worker.system.reactor import Timer

from .connections import ROUND_SECONDS
from .services import ListenerServices

_HANDSHAKE_SECONDS = 3.0
"""A peer that is cut off sooner in its handshake would take that for a refusal of its key."""
_EXCESS = 32
"""With so many connections over the limit, newcomers are held off."""
_SO_ATTACH_FILTER = 26
_SO_DETACH_FILTER = 27
# In classic BPF: load the TCP flags, and drop the packet if SYN is among them.
_DROP_SYN = (0x30, 0, 0, 13), (0x45, 0, 1, 0x02), (0x06, 0, 0, 0), (0x06, 0, 0, 0xFFFFFFFF)


class TcpConnection:
    def __init__(self, descriptor: int, shut_down: Callable[[int], None]) -> None:
        self._descriptor = descriptor
        self._shut_down = shut_down
        self.evictable_at = monotonic() + _HANDSHAKE_SECONDS
        self.on_end: list[Callable[[], None]] = []
        self._kept_until = 0.0

    def keep(self, seconds: float) -> None:
        self.evictable_at = self._kept_until = max(self._kept_until, monotonic() + seconds)

    def evict(self) -> None:
        self._shut_down(self._descriptor)


class TcpConnections:
    def __init__(
        self, services: ListenerServices, listener: socket.socket, router: "zmq.Socket[bytes]"
    ) -> None:
        """Make it before the router is bound, so that it misses none."""
        self._reactor = services.reactor
        self._all = services.connections
        self._listener = listener
        self._router = router
        self._open: dict[int, TcpConnection] = {}
        self._next_round: Timer | None = None
        self._holds_off = False
        self._monitor = router.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._reactor.watch(self._monitor.fileno(), self._update)
        self._update()

    def find(self, descriptor: int) -> TcpConnection | None:
        """Returns the connection on which a message has come, or None if it has ended since."""
        self._update()
        return self._open.get(descriptor)

    def close(self) -> None:
        self._update()  # ZeroMQ's thread waits while the monitor is full.
        self._router.disable_monitor()
        self._reactor.unwatch(self._monitor.fileno())
        for descriptor in [*self._open]:
            self._forget(descriptor)
        if self._next_round:
            self._next_round.cancel()
        self._hold_off(False)

    def _update(self) -> None:
        while has_message(self._monitor):
            event = recv_monitor_message(self._monitor)
            self._forget(descriptor := event["value"])
            if event["event"] == zmq.EVENT_ACCEPTED:
                self._open[descriptor] = connection = TcpConnection(descriptor, self._shut_down)
                self._all.add(connection)
                self._make_room()

    def _make_room(self) -> None:
        """Holding newcomers off is the last resort, as they have no place in any queue meanwhile."""
        while self._all.room < 0 and self._all.evict_one():
            pass
        self._hold_off(self._all.room <= -_EXCESS)
        if self._all.room < 0:
            self._next_round = self._next_round or self._reactor.after(ROUND_SECONDS, self._begin_round)

    def _begin_round(self) -> None:
        self._next_round = None
        self._make_room()

    def _hold_off(self, is_on: bool) -> None:
        if is_on != self._holds_off:
            self._holds_off = is_on
            _ignore_newcomers(self._listener, is_on)

    def _shut_down(self, descriptor: int) -> None:
        """ZeroMQ closes it. It may have done so already, and then the number may belong to anything."""
        with suppress(OSError):
            borrowed = socket.socket(fileno=descriptor)
            try:
                is_tcp = borrowed.family == self._listener.family
                if is_tcp and borrowed.getsockname()[1] == self._listener.getsockname()[1]:
                    borrowed.shutdown(socket.SHUT_RDWR)
            finally:
                borrowed.detach()
        self._forget(descriptor)

    def _forget(self, descriptor: int) -> None:
        if connection := self._open.pop(descriptor, None):
            self._all.remove(connection)
            for callback in connection.on_end:
                callback()


def _ignore_newcomers(listener: socket.socket, is_on: bool) -> None:
    """Have the kernel ignore those who try to connect, so that they wait and try again."""
    if sys.platform == "linux":
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in _DROP_SYN))
        program = struct.pack("HP", len(_DROP_SYN), ctypes.addressof(code))
        with suppress(OSError):  # A sandbox may lack filters, and then evictions must do.
            listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER if is_on else _SO_DETACH_FILTER, program)
