"""The Unix sockets through which local clients ask."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from sched_protocol.errors import Refused
from sched_protocol.places import socket_path
from sched_protocol.wire import Deframer, Reply, Unreadable, decode_request, encode, frame
from sched_worker.loop import Loop

from ..engine import Ask

_BACKLOG = 4096
_ACCEPT_PAUSE = 0.1
_buffer = memoryview(bytearray(256 * 1024))


class Door:
    """The owner's admits administrators. A group's admits those who may only enqueue and read."""

    def __init__(
        self, loop: Loop, folder: str, name: str, group: int | None, submit: Callable[[Ask], None]
    ) -> None:
        self._loop, self._submit, self._admin = loop, submit, group is None
        self._callers: set[Caller] = set()
        self._path = os.path.join(folder, name)
        self._listener = socket.socket(socket.AF_UNIX)
        with socket_path(folder, name) as path:
            self._listener.bind(path)
        if group is not None:
            os.chown(self._path, -1, group)
        os.chmod(self._path, 0o600 if group is None else 0o660)  # nobody can connect before `listen`
        self._listener.listen(_BACKLOG)
        self._listener.setblocking(False)
        self._open()

    def hang_up(self) -> None:
        """Those who wait for a reply will ask again."""
        for caller in [*self._callers]:
            caller.hang_up()

    def close(self) -> None:
        with suppress(FileNotFoundError):
            os.remove(self._path)

    def _open(self) -> None:
        self._loop.watch(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            peer, _ = self._listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError:  # out of descriptors: those who wait are admitted as others leave
            self._loop.unwatch(self._listener.fileno())
            self._loop.after(_ACCEPT_PAUSE, self._open)
        else:
            self._callers.add(Caller(self._loop, peer, self._admin, self._submit, self._callers.remove))


class Caller:
    """One connection. It is not listened to while it has a reply to read."""

    def __init__(
        self,
        loop: Loop,
        peer: socket.socket,
        admin: bool,
        submit: Callable[[Ask], None],
        leave: Callable[["Caller"], None],
    ) -> None:
        self._loop, self._peer, self._admin, self._submit = loop, peer, admin, submit
        self._leave = leave
        self._deframer = Deframer(limited=True)
        self._unsent = bytearray()
        peer.setblocking(False)
        loop.watch(peer.fileno(), self._read)

    def reply(self, reply: Reply) -> None:
        data = frame(encode(reply))
        if self._unsent:
            self._unsent += data
        elif (sent := self._send(data)) < len(data):
            self._unsent += memoryview(data)[sent:]
            self._rewatch(self._write, writing=True)

    def hang_up(self) -> None:
        self._loop.unwatch(self._peer.fileno())
        self._peer.close()
        self._leave(self)

    def _read(self) -> None:
        try:
            count = self._peer.recv_into(_buffer)
            messages = self._deframer.feed(_buffer[:count])
        except BlockingIOError:
            return
        except Refused as refusal:
            self.reply(Reply.refusing(b"", refusal))
            count = 0
        except OSError:
            count = 0
        if not count:
            self.hang_up()
            return
        for message in messages:
            try:
                self._submit(Ask(self, *decode_request(message), self._admin))
            except Unreadable as unreadable:
                self.reply(unreadable.reply)

    def _write(self) -> None:
        del self._unsent[: self._send(self._unsent)]
        if not self._unsent:
            self._rewatch(self._read)

    def _send(self, data: bytes | bytearray) -> int:
        try:
            return self._peer.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)  # it has gone, which the next read shows

    def _rewatch(self, callback: Callable[[], None], writing: bool = False) -> None:
        self._loop.unwatch(self._peer.fileno())
        self._loop.watch(self._peer.fileno(), callback, writing)
