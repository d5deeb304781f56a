"""These functions say what a process's descriptors lead to, and whether forks can share that."""

import fcntl
import os
import socket
import stat
from _socket import socket as plain_socket  # gevent leaves this one alone.
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_OWN = "/proc/self/fd"
_SQLITE_COMPANIONS = "-wal", "-shm"


class Descriptor(NamedTuple):
    number: int
    target: str
    """It is a path, or a kind with the inode, such as `pipe:[42]`."""

    @property
    def flags(self) -> int:
        return fcntl.fcntl(self.number, fcntl.F_GETFL)

    @property
    def is_file_for_reading(self) -> bool:
        return self._is_file and self.flags & os.O_ACCMODE == os.O_RDONLY

    def hazard(self) -> str | None:
        """Name it if two processes that used it would get each other's data."""
        access = self.flags & os.O_ACCMODE
        if self.target.startswith("socket:"):
            return _connection_on(self.number)
        if self.target.startswith("pipe:"):
            return None if access == os.O_WRONLY else "a pipe, as of a process pool, a queue or a subprocess"
        if self.target.startswith("anon_inode:"):
            kind = self.target.removeprefix("anon_inode:").strip("[]")
            return None if kind == "pidfd" else f"an event loop or a client that waits for events ({kind})"
        if self._is_file and access == os.O_RDWR and not self.flags & os.O_APPEND:
            database = self.target[:-4] if self.target.endswith(_SQLITE_COMPANIONS) else self.target
            return f"the file {database}, open for reading and writing"
        return None

    def replace_with(self, other: int) -> None:
        os.dup2(other, self.number, inheritable=os.get_inheritable(self.number))

    def reopen(self) -> None:
        """Give this process a position of its own in the file."""
        with suppress(OSError), open(f"{_OWN}/{self.number}", "rb", buffering=0) as own:
            own.seek(os.lseek(self.number, 0, os.SEEK_CUR))
            self.replace_with(own.fileno())

    @property
    def _is_file(self) -> bool:
        return self.target.startswith("/") and stat.S_ISREG(os.fstat(self.number).st_mode)


def open_descriptors() -> Iterator[Descriptor]:
    for name in os.listdir(_OWN):
        with suppress(FileNotFoundError):  # The listing had one of its own.
            yield Descriptor(int(name), os.readlink(f"{_OWN}/{name}"))


def _connection_on(number: int) -> str | None:
    """Datagrams, as to StatsD or syslog, stay whole, and a listening socket is made to be shared."""
    is_blocking = os.get_blocking(number)
    probe = plain_socket(fileno=number)
    try:
        if probe.type == socket.SOCK_DGRAM or probe.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            return None
        peer = probe.getpeername()
    except OSError:
        return "a socket"
    finally:
        probe.detach()
        os.set_blocking(number, is_blocking)  # A default timeout changes that.
    if isinstance(peer, tuple):
        return f"a connection to {peer[0]} port {peer[1]}"
    return f"a connection to {os.fsdecode(peer).lstrip(chr(0))}" if peer else "a pair of sockets"
