"""A pipe writer never blocks and never tears a message, though a pipe can be as small as one page."""

import os

from .reactor import Reactor


class PipeWriter:
    """This writer keeps what does not fit in the pipe, so its owner must bound what it writes."""

    def __init__(self, reactor: Reactor, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._reactor = reactor
        self._descriptor = descriptor
        self._unsent = bytearray()

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    def write(self, data: bytes) -> None:
        if self._unsent:
            self._unsent += data
        elif rest := data[self._write_some(data) :]:
            self._unsent += rest
            self._reactor.watch(self._descriptor, self._on_writable, writing=True)

    def abandon(self) -> None:
        """Drop what is unsent. Call this before the descriptor is closed."""
        if self._unsent:
            self._unsent.clear()
            self._reactor.unwatch(self._descriptor)

    def _on_writable(self) -> None:
        del self._unsent[: self._write_some(self._unsent)]
        if not self._unsent:
            self._reactor.unwatch(self._descriptor)

    def _write_some(self, data: bytes | bytearray) -> int:
        """Returns how much is done with."""
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:
            return 0
        except BrokenPipeError:
            return len(data)  # nobody will read it
