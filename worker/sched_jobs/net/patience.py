"""A local supervisor that is silent may be busy, or may be stuck. The state of its process tells which."""

import os
import socket
import struct
from contextlib import suppress
from time import monotonic

from msgspec import Struct

from .retry import Patience

_LOOK_SECONDS = 0.01
_LOOKS = 2
"""The supervisor must be found idle so often in a row, as it may pause for an instant in mid-request."""
_BUSY = {b"R", b"D"}
"""A thread in these states is running, waiting for a core, or waiting for a disk."""
_STOPPED = {b"T", b"t"}
_CREDENTIALS = struct.Struct("3i")


class Watch(Struct, gc=False):
    """A watch says how long to go on waiting for one reply."""

    _socket: socket.socket
    _deadline: float
    _patience: Patience
    _look_at: float | None = None
    _idle_looks: int = 0

    def next_wait(self) -> float:
        """Raises TimeoutError."""
        now = monotonic()
        if now >= self._deadline or self._idle_looks == _LOOKS:
            raise TimeoutError
        if self._patience == "full":
            return self._deadline - now
        if self._look_at is None:
            self._look_at = now + _LOOK_SECONDS
        elif now >= self._look_at:
            self._look()
            if self._idle_looks == _LOOKS:
                return 0  # The socket is tried once more, as a supervisor that has just replied is idle too.
        return min(self._look_at, self._deadline) - now

    def _look(self) -> None:
        states = _thread_states(self._socket)
        is_idle = not states & _BUSY if self._patience == "while_busy" else bool(states & _STOPPED)
        self._idle_looks = self._idle_looks + 1 if is_idle else 0
        self._look_at = monotonic() + _LOOK_SECONDS


def _thread_states(connection: socket.socket) -> set[bytes]:
    """It is empty if the process cannot be seen: in another container, or on a system other than Linux."""
    states = set()
    if option := getattr(socket, "SO_PEERCRED", None):
        with suppress(OSError):
            pid, _, _ = _CREDENTIALS.unpack(
                connection.getsockopt(socket.SOL_SOCKET, option, _CREDENTIALS.size)
            )
            for thread in os.listdir(f"/proc/{pid}/task"):
                with open(f"/proc/{pid}/task/{thread}/stat", "rb") as stat:
                    states.add(stat.read().rpartition(b") ")[2][:1])
    return states
