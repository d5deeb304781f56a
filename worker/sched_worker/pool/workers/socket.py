"""A pool exchanges messages with all its workers through one ZeroMQ socket."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf

import msgspec
import zmq

from sched_protocol.limits import MIB
from sched_protocol.locations import socket_path
from sched_protocol.wire import encode
from sched_worker.messages import SOCKET, FromWorker, ToWorker
from sched_worker.system.reactor import Reactor

_decode = msgspec.msgpack.Decoder(FromWorker).decode
_MESSAGES_AT_A_TIME = 256
_BYTES_AT_A_TIME = MIB
"""This is less than a report holds, so that a turn can keep up with one pass of the reactor."""
_UNREAD_MESSAGES = 256
# Plain numbers: arithmetic on pyzmq's enums costs more than a message.
_POLLIN = int(zmq.POLLIN)
_NOBLOCK = int(zmq.NOBLOCK)
_MORE = int(zmq.SNDMORE)


class WorkerSocket:
    def __init__(self, reactor: Reactor, folder: str, deliver: Callable[[int, FromWorker], None]) -> None:
        self._reactor = reactor
        self._deliver = deliver
        self._path = os.path.join(folder, SOCKET)
        self._context = zmq.Context()
        self._socket: zmq.Socket[bytes] = self._context.socket(zmq.ROUTER)
        self._socket.set(zmq.ROUTER_HANDOVER, 1)  # pids are reused
        self._socket.set(zmq.RCVHWM, _UNREAD_MESSAGES)
        # At its mark a ROUTER drops messages in silence. The engine's window bounds what waits here.
        self._socket.set(zmq.SNDHWM, 0)
        with socket_path(folder, SOCKET) as path:
            self._socket.bind(f"ipc://{path}")
        reactor.watch(self._socket.fileno(), partial(reactor.soon, self._drain))

    def send(self, pid: int, message: ToWorker) -> None:
        """A message to a worker that has just died is dropped, and its tickets or its journal show that."""
        self._socket.send(b"%d" % pid, _MORE)
        self._socket.send(encode(message))
        self._reactor.soon(self._drain)  # sending can swallow the edge that signals a message

    def flush(self, workers: int) -> None:
        """Deliver all that a worker which has died had sent, though so many others go on sending."""
        self._deliver_some(2 * _UNREAD_MESSAGES * workers, inf)
        self._reactor.soon(self._drain)

    def close(self) -> None:
        self._reactor.unwatch(self._socket.fileno())
        self._context.destroy(linger=0)
        with suppress(FileNotFoundError):
            os.remove(self._path)

    def _drain(self) -> None:
        if self._deliver_some(_MESSAGES_AT_A_TIME, _BYTES_AT_A_TIME):
            self._reactor.soon(self._drain)

    def _deliver_some(self, messages: int, size: float) -> bool:
        """Returns whether there may be more."""
        while messages > 0 and size > 0:
            if not self._has_message():
                return False
            sender = self._socket.recv(_NOBLOCK)
            message = self._socket.recv(_NOBLOCK)
            messages -= 1
            size -= len(message)
            self._deliver(int(sender.rstrip(b"+")), _decode(message))
        return True

    def _has_message(self) -> bool:
        events: int = self._socket.get(zmq.EVENTS)  # type: ignore[assignment]
        return bool(events & _POLLIN)
