"""A worker's ZeroMQ connections to its pool."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable

import msgspec
import zmq

from sched_protocol.limits import MIB
from sched_protocol.locations import socket_path
from sched_protocol.pool.backlog import size_of
from sched_protocol.pool.messages import Outcome
from sched_worker.messages import (
    SOCKET,
    AllowanceSpent,
    AuditReply,
    FromWorker,
    OutcomeHeld,
    RunsDone,
    ToWorker,
)

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(ToWorker).decode
_UNSENT_MESSAGES = 100
_FAREWELL_MILLISECONDS = 1000


_ALLOWANCE = MIB
"""The last outcome may pass it."""


class PoolConnection:
    """The main thread listens on one socket. Any thread may speak on the other, where order is kept."""

    def __init__(self, folder: str) -> None:
        self._context = zmq.Context()
        self._lock = threading.RLock()
        self._pid = os.getpid()
        with socket_path(folder, SOCKET) as path:
            self._receiver = self._connect(path, f"{os.getpid()}")
            self._sender = self._connect(path, f"{os.getpid()}+")

    def fileno(self) -> int:
        """It turns readable when `has_message` may have changed."""
        return self._receiver.fileno()

    def has_message(self) -> bool:
        return bool(int(self._receiver.get(zmq.EVENTS)) & zmq.POLLIN)

    def receive(self) -> ToWorker:
        message: ToWorker = _decode(self._receiver.recv())
        return message

    def introduce(self, message: FromWorker) -> None:
        """Speak on the listening socket, which proves to the pool that its answers will arrive."""
        self._receiver.send(_encode(message))

    def tell(self, message: FromWorker) -> None:
        if os.getpid() != self._pid:
            return  # in a job's forked child the socket is dead, and would block once it is full
        data = _encode(message)
        with self._lock:
            self._sender.send(data)

    def close(self) -> None:
        self._context.destroy(linger=_FAREWELL_MILLISECONDS)

    def _connect(self, path: str, identity: str) -> "zmq.Socket[bytes]":
        socket: zmq.Socket[bytes] = self._context.socket(zmq.DEALER)
        socket.set(zmq.ROUTING_ID, identity.encode())
        socket.set(zmq.SNDHWM, _UNSENT_MESSAGES)
        socket.set(zmq.IMMEDIATE, 1)
        socket.connect(f"ipc://{path}")
        socket.poll(flags=zmq.POLLOUT)  # the path may be good only for now
        return socket


class OutcomeSender:
    """Any thread may use it."""

    def __init__(self, tell: Callable[[FromWorker], None]) -> None:
        self._tell = tell
        self._lock = threading.Lock()
        self._allowance = _ALLOWANCE
        self._kept: deque[Outcome] = deque()

    def report(self, outcome: Outcome) -> None:
        with self._lock:
            if self._allowance > 0 or not size_of(outcome):
                self._send(outcome)
            else:
                self._kept.append(outcome)
                self._tell(OutcomeHeld(outcome.run))

    def renew(self) -> None:
        with self._lock:
            self._allowance = _ALLOWANCE
            while self._kept and self._allowance > 0:
                self._send(self._kept.popleft())

    def account(self, number: int, unreported: Iterable[int]) -> None:
        """`unreported` must have been known before: a run that has left it is kept here, or was sent."""
        with self._lock:
            self._tell(AuditReply(number, [*unreported, *(outcome.run for outcome in self._kept)]))
            if self._allowance <= 0:
                self._tell(AllowanceSpent())  # again, in case that was lost

    def _send(self, outcome: Outcome) -> None:
        self._tell(RunsDone([outcome]))
        if size := size_of(outcome):
            self._allowance -= size
            if self._allowance <= 0:
                self._tell(AllowanceSpent())
