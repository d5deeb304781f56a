"""A pool's ZeroMQ socket, through which it speaks with its workers."""

import os
from collections.abc import Callable
from contextlib import suppress

import msgspec
import zmq

from sched_protocol.places import socket_path
from sched_protocol.wire import encode

from .loop import Loop
from .messages import SOCKET, Downward, Upward

_decode = msgspec.msgpack.Decoder(Upward).decode
_MESSAGES_AT_A_TIME = 256
_UNREAD_MESSAGES = 256
# Plain numbers: arithmetic on pyzmq's enums costs more than a message.
_POLLIN, _NOBLOCK, _MORE = int(zmq.POLLIN), int(zmq.NOBLOCK), int(zmq.SNDMORE)


class Switchboard:
    def __init__(self, loop: Loop, folder: str, deliver: Callable[[int, Upward], None]) -> None:
        self._loop, self._deliver, self._path = loop, deliver, os.path.join(folder, SOCKET)
        self._context = zmq.Context()
        self._socket: zmq.Socket[bytes] = self._context.socket(zmq.ROUTER)
        self._socket.set(zmq.ROUTER_HANDOVER, 1)  # pids are reused
        self._socket.set(zmq.RCVHWM, _UNREAD_MESSAGES)
        with socket_path(folder, SOCKET) as path:
            self._socket.bind(f"ipc://{path}")
        loop.watch(self._socket.fileno(), self.drain)

    def send(self, pid: int, message: Downward) -> None:
        """A message to a worker that has just died is dropped, and its tickets show that."""
        self._socket.send(b"%d" % pid, _MORE)
        self._socket.send(encode(message))
        self._loop.after(0, self.drain)  # sending can swallow the edge that tells of a message

    def drain(self) -> None:
        for _ in range(_MESSAGES_AT_A_TIME):
            if not self._has_message():
                return
            sender, message = self._socket.recv(_NOBLOCK), self._socket.recv(_NOBLOCK)
            self._deliver(int(sender.rstrip(b"+")), _decode(message))
        self._loop.after(0, self.drain)

    def close(self) -> None:
        self._loop.unwatch(self._socket.fileno())
        self._context.destroy(linger=0)
        with suppress(FileNotFoundError):
            os.remove(self._path)

    def _has_message(self) -> bool:
        events: int = self._socket.get(zmq.EVENTS)  # type: ignore[assignment]
        return bool(events & _POLLIN)
