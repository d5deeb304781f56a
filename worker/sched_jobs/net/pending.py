"""A caller waits, in its thread or on its event loop, for what another thread does on its behalf."""

import socket
import threading
from time import monotonic
from typing import Self

from .io import READ, Waits
from .retry import NoReply

NO_SIGPIPE = int(getattr(socket, "MSG_NOSIGNAL", 0))


class PendingResult:
    """Any thread may finish it. Once its `with` block is left, that does nothing."""

    def __init__(self) -> None:
        try:
            self._receiver, self._waker = socket.socketpair()
        except OSError as error:
            raise NoReply(error.strerror or str(error), sent=False) from None
        self._lock = threading.Lock()  # Else a wake-up could reach the next owner of the descriptor.
        self._is_open = True
        self.result: bytes | Exception | None = None

    def finish(self, result: bytes | Exception) -> None:
        with self._lock:
            if self._is_open:
                self.result = result
                self._waker.send(b".", NO_SIGPIPE)

    def wait(self, deadline: float) -> Waits[None]:
        while self.result is None and (left := deadline - monotonic()) > 0:
            yield READ, self._receiver.fileno(), left

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_open = False
        self._receiver.close()
        self._waker.close()
