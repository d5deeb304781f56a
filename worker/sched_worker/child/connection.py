"""A worker talks to its pool over two ZeroMQ sockets, and sends results no faster than the pool allows."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable

import msgspec
import zmq

from sched_protocol.limits import MIB
from sched_protocol.locations import socket_path
from sched_protocol.pool.backlog import outcome_size
from sched_protocol.pool.messages import Outcome
from sched_worker import messages
from sched_worker.messages import FromWorker, ToWorker
from sched_worker.system.journal import Journal

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(ToWorker).decode
_UNSENT_MESSAGES = 100
_LINGER_MILLISECONDS = 1000
_ALLOWANCE = MIB
"""So many bytes of results are sent before the pool must renew. The last outcome may pass it."""


class PoolConnection:
    """This connects a worker to its pool. The main thread receives, and any thread may send, in order."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def connect(self, folder: str) -> None:
        self._pid = os.getpid()
        self._context = zmq.Context()
        self._receiver: zmq.Socket[bytes] = self._context.socket(zmq.DEALER)
        self._sender: zmq.Socket[bytes] = self._context.socket(zmq.DEALER)
        with socket_path(folder, messages.SOCKET) as path:
            for socket, identity in (self._receiver, f"{self._pid}"), (self._sender, f"{self._pid}+"):
                socket.set(zmq.ROUTING_ID, identity.encode())
                socket.set(zmq.SNDHWM, _UNSENT_MESSAGES)
                socket.set(zmq.IMMEDIATE, 1)
                socket.connect(f"ipc://{path}")
                socket.poll(flags=zmq.POLLOUT)  # The path may be good only for now.

    def fileno(self) -> int:
        """It turns readable when `has_message` may have changed."""
        return self._receiver.fileno()

    def has_message(self) -> bool:
        return bool(int(self._receiver.get(zmq.EVENTS)) & zmq.POLLIN)

    def receive(self) -> ToWorker:
        message: ToWorker = _decode(self._receiver.recv())
        return message

    def introduce(self, message: FromWorker) -> None:
        """Send on the receiving socket, which proves to the pool that its answers will arrive."""
        self._receiver.send(_encode(message))

    def send(self, message: FromWorker) -> None:
        if os.getpid() != self._pid:
            return  # In a job's forked child the socket is dead, and would block once it is full.
        data = _encode(message)
        with self._lock:
            self._sender.send(data)

    def close(self) -> None:
        self._context.destroy(linger=_LINGER_MILLISECONDS)


class Tickets:
    """A worker begins a run only for a ticket, which the pool may have taken back."""

    def __init__(self, pipe: int, journal: Journal) -> None:
        self._pipe = pipe
        self._journal = journal

    def take(self) -> bool:
        try:
            return bool(os.read(self._pipe, 1))
        except BlockingIOError:
            return False

    def count_taken(self, count: int) -> None:
        self._journal.taken = count


class OutcomeSender:
    """It holds outcomes back while the allowance is spent. Any thread may use it."""

    def __init__(self, emit: Callable[[FromWorker], None]) -> None:
        self._emit = emit
        self._lock = threading.Lock()
        self._allowance = _ALLOWANCE
        self._held: deque[Outcome] = deque()

    def report(self, outcome: Outcome) -> None:
        with self._lock:
            if self._allowance > 0 or not outcome_size(outcome):
                self._send(outcome)
            else:
                self._held.append(outcome)
                self._emit(messages.OutcomeHeld(outcome.run))

    def renew(self) -> None:
        with self._lock:
            self._allowance = _ALLOWANCE
            while self._held and self._allowance > 0:
                self._send(self._held.popleft())

    def answer_audit(self, number: int, unreported: Iterable[int]) -> None:
        """`unreported` must have been known before: a run that has left it is held here, or was sent."""
        with self._lock:
            self._emit(messages.AuditReply(number, [*unreported, *(outcome.run for outcome in self._held)]))
            if self._allowance <= 0:
                self._emit(messages.AllowanceSpent())  # The first one may have been lost.

    def _send(self, outcome: Outcome) -> None:
        self._emit(messages.RunsDone([outcome]))
        if size := outcome_size(outcome):
            self._allowance -= size
            if self._allowance <= 0:
                self._emit(messages.AllowanceSpent())
