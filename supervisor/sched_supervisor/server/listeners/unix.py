"""Local clients connect through Unix sockets in the state folder."""

import os
import select
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic

from sched_protocol.errors import Refused, TryAgain
from sched_protocol.locations import socket_path
from sched_protocol.requests import Reload
from sched_protocol.wire import Deframer, Reply, Unreadable, decode_request, encode, frame
from sched_supervisor.engine import IncomingRequest
from sched_worker.system.reactor import Timer

from .buffers import SMALL_BYTES
from .connections import BUSY_SECONDS, QUIET_SECONDS, ROUND_SECONDS
from .services import ListenerServices

_buffer = memoryview(bytearray(256 * 1024))
_small_buffer = _buffer[:SMALL_BYTES]

_BACKLOG = 4096
_ACCEPTS_AT_A_TIME = 64
_ASSURED_CLIENTS = 8
"""So many get in even if remote pools, which are never evicted, have taken all the room."""


class UnixConnection:
    """This serves one client, a request at a time, and the next only once it has taken the reply.

    Whatever cannot be dealt with yet is left unread, which holds the client back.
    """

    def __init__(
        self,
        services: ListenerServices,
        peer: socket.socket,
        admin: bool,
        on_close: Callable[["UnixConnection"], None],
    ) -> None:
        self._services = services
        self._reactor = services.reactor
        self._buffers = services.buffers
        self._peer = peer
        self._admin = admin
        self._on_close = on_close
        self._deframer = Deframer(limited=True)
        self._messages: deque[bytes] = deque()
        self._incoming: IncomingRequest | None = None
        self._reserved = 0
        self._unsent = memoryview(b"")
        self._watching: Callable[[], None] | None = None
        self._stall_check: Timer | None = None
        self._is_open = True
        self.evictable_at = monotonic() + BUSY_SECONDS
        peer.setblocking(False)
        services.connections.add(self)
        self._watch(self._read)

    def reply(self, reply: Reply) -> None:
        if not self._is_open:
            return
        self._incoming = None
        data = frame(encode(reply))
        if (sent := self._send(data)) < len(data):
            self._unsent = memoryview(data)[sent:]
            self._buffers.unsent += len(data)
            self._watch(self._write)
            self._watch_for_stall()
        else:
            self._await_next()
        self._release()

    def evict(self) -> None:
        if self._incoming and self._incoming.is_poll:
            refusal = Reply.refusing(self._incoming.request_id, TryAgain("too many clients are connected"))
            self._send(frame(encode(refusal)))
        self.hang_up()

    def hang_up(self) -> None:
        self._is_open = False
        self._watch(None)
        self._peer.close()
        if self._incoming:
            self._services.withdraw(self._incoming)
        self._incoming = None
        self._deframer = Deframer()  # A timer or a wait may keep this object for a while.
        self._messages.clear()
        self._drop_unsent()
        self._buffers.local.give_up(self._take_room)
        self._release()
        self._services.connections.remove(self)
        self._on_close(self)

    def _read(self) -> None:
        try:
            if self._incoming:  # It is watched only so that its leaving is noticed.
                if self._peer.recv(1, socket.MSG_PEEK):
                    self._watch(None)
                    return
                count = 0
            else:
                room = _buffer[: self._deframer.missing] if self._reserved else _small_buffer
                count = self._peer.recv_into(room)
                self._messages += self._deframer.feed(_buffer[:count])
        except BlockingIOError:
            return
        except Refused as refusal:
            self._send(frame(encode(Reply.refusing(b"", refusal))))
            count = 0
        except OSError:
            count = 0
        if not count:
            self.hang_up()
        elif self._messages:
            self._submit(self._messages.popleft())
        else:
            self._resume()

    def _resume(self) -> None:
        if not self._is_open:
            return
        self.evictable_at = monotonic() + BUSY_SECONDS
        if self._messages:
            self._watch(self._read)
            self._submit(self._messages.popleft())
        elif self._reserved or (size := self._deframer.awaited) <= SMALL_BYTES:
            self._watch(self._read)
        elif self._buffers.local.reserve(size):
            self._take_room(size)
        else:
            self._watch(None)
            self._buffers.local.reserve_later(size, self._take_room)

    def _submit(self, message: bytes) -> None:
        try:
            incoming = self._incoming = IncomingRequest(self, *decode_request(message), self._admin, True)
        except Unreadable as unreadable:
            self.reply(unreadable.reply)
            return
        if type(incoming.request) is Reload:
            self.evictable_at = inf  # Sent again, it would start the reload afresh.
        else:
            self.evictable_at = monotonic() + (QUIET_SECONDS if incoming.is_poll else BUSY_SECONDS)
        self._services.submit(incoming)

    def _await_next(self) -> None:
        self.evictable_at = monotonic() + QUIET_SECONDS
        if self._messages or self._deframer.awaited:
            self._watch(None)
            self._reactor.after(0, self._resume)
        else:
            self._watch(self._read)

    def _write(self) -> None:
        if (sent := self._send(self._unsent)) < len(self._unsent):
            self._unsent = self._unsent[sent:]
            self.evictable_at = monotonic() + BUSY_SECONDS
        else:
            self._drop_unsent()
            self._await_next()

    def _send(self, data: bytes | memoryview) -> int:
        try:
            return self._peer.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)  # It has gone, which the next read shows.

    def _drop_unsent(self) -> None:
        self._buffers.unsent -= memoryview(self._unsent.obj).nbytes
        self._unsent = memoryview(b"")

    def _take_room(self, size: int) -> None:
        self._reserved = size
        self._watch(self._read)
        self._watch_for_stall()

    def _release(self) -> None:
        if size := self._reserved:
            self._reserved = 0
            self._buffers.local.release(size)

    def _watch_for_stall(self) -> None:
        self.evictable_at = monotonic() + BUSY_SECONDS
        self._stall_check = self._stall_check or self._reactor.after(BUSY_SECONDS, self._check_for_stall)

    def _check_for_stall(self) -> None:
        self._stall_check = None
        if self._unsent:
            blocks_others = self._buffers.has_too_much_unsent
        elif self._reserved and not self._incoming:
            blocks_others = self._buffers.local.is_short_of_room
        else:
            return
        if blocks_others and monotonic() >= self.evictable_at:
            self.hang_up()
        else:
            self._stall_check = self._reactor.after(BUSY_SECONDS / 4, self._check_for_stall)

    def _watch(self, callback: Callable[[], None] | None) -> None:
        if callback == self._watching:
            return
        if self._watching:
            self._reactor.unwatch(self._peer.fileno())
        if callback:
            self._reactor.watch(self._peer.fileno(), callback, writing=callback == self._write)
        self._watching = callback


class UnixListener:
    """This listens on a Unix socket. Its clients are admins, unless it is a group's socket."""

    def __init__(self, services: ListenerServices, folder: str, name: str, group: int | None) -> None:
        self._services = services
        self._reactor = services.reactor
        self._admin = group is None
        self._clients: set[UnixConnection] = set()
        self._path = os.path.join(folder, name)
        self._listener = socket.socket(socket.AF_UNIX)
        with socket_path(folder, name) as path:
            self._listener.bind(path)
        if group is not None:
            os.chown(self._path, -1, group)
        os.chmod(self._path, 0o600 if group is None else 0o660)  # Nobody can connect before `listen`.
        self._listener.listen(_BACKLOG)
        self._listener.setblocking(False)
        self._arrivals = select.poll()
        self._arrivals.register(self._listener, select.POLLIN)
        self._open()

    def hang_up(self) -> None:
        """Clients that wait for a reply will send their requests again."""
        for client in [*self._clients]:
            client.hang_up()

    def close(self) -> None:
        with suppress(FileNotFoundError):
            os.remove(self._path)

    def _open(self) -> None:
        self._reactor.watch(self._listener.fileno(), self._accept_some)

    def _accept_some(self) -> None:
        for _ in range(_ACCEPTS_AT_A_TIME):
            if not self._accept():  # The rest wait in the kernel's queue.
                self._reactor.unwatch(self._listener.fileno())
                self._reactor.after(ROUND_SECONDS, self._open)
                return
            if not self._arrivals.poll(0):
                return

    def _accept(self) -> bool:
        """Returns False if there is no room."""
        connections = self._services.connections
        if not (connections.room > 0 or len(self._clients) < _ASSURED_CLIENTS or connections.evict_one()):
            return False
        try:
            peer, _ = self._listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return True
        except OSError:  # out of descriptors after all
            return connections.evict_one()
        self._clients.add(UnixConnection(self._services, peer, self._admin, self._clients.remove))
        return True
