"""The Unix sockets through which local clients connect."""

import os
import select
import socket
from contextlib import suppress

from sched_protocol.locations import socket_path

from .connections import ROUND_SECONDS
from .context import Reception
from .unix_connection import Caller

_BACKLOG = 4096
_ACCEPTS_AT_A_TIME = 64
_ASSURED_CALLERS = 8
"""So many get in even if remote pools, which never make way, have taken all the room."""


class Door:
    """The owner's admits administrators. A group's admits those who may only enqueue and read."""

    def __init__(self, reception: Reception, folder: str, name: str, group: int | None) -> None:
        self._reception, self._loop, self._admin = reception, reception.loop, group is None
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
        self._arrivals = select.poll()
        self._arrivals.register(self._listener, select.POLLIN)
        self._open()

    def hang_up(self) -> None:
        """Those who wait for a reply will ask again."""
        for caller in [*self._callers]:
            caller.hang_up()

    def close(self) -> None:
        with suppress(FileNotFoundError):
            os.remove(self._path)

    def _open(self) -> None:
        self._loop.watch(self._listener.fileno(), self._accept_some)

    def _accept_some(self) -> None:
        for _ in range(_ACCEPTS_AT_A_TIME):
            if not self._accept():  # the rest wait in the kernel's queue
                self._loop.unwatch(self._listener.fileno())
                self._loop.after(ROUND_SECONDS, self._open)
                return
            if not self._arrivals.poll(0):
                return

    def _accept(self) -> bool:
        """False if there is no room."""
        connections = self._reception.connections
        if not (connections.room > 0 or len(self._callers) < _ASSURED_CALLERS or connections.evict_one()):
            return False
        try:
            peer, _ = self._listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return True
        except OSError:  # out of descriptors after all
            return connections.evict_one()
        self._callers.add(Caller(self._reception, peer, self._admin, self._callers.remove))
        return True
