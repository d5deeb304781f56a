"""A worker writes its output to a pipe, and marks what Python code prints with the run that printed it.

Child processes and C code write to the same pipe, unmarked, so everything stays in order. Only the children
of runs that execute side by side need a relay.
"""

import io
import os
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import msgspec

from sched_jobs.attempt import current
from sched_jobs.durable import is_repeating
from sched_protocol.pool.messages import LogEntry
from sched_worker.messages import END_OF_RUN, FLAG, HEADER, RECORD_END, RECORD_PART, TEXT

from .entries import formatted_entry

_CHUNK = select.PIPE_BUF - len(FLAG) - HEADER.size  # No other writer can cut into a chunk.
_PIPE_BYTES = 64 * 1024


class _Pieces(list[bytes]):
    is_open = True
    """A task that began while they were collected may outlive that."""

    @property
    def text(self) -> str:
        return b"".join(self).decode(errors="replace")


_collected: ContextVar[_Pieces | None] = ContextVar("sched_collected", default=None)


class OutputCapture(io.RawIOBase):
    name = "<output>"

    def __init__(self) -> None:
        self._pipe = os.dup(1)
        self._unfinished_lines: dict[int | None, bytes] = {}
        self._relays: dict[_Relay, int] = {}
        os.register_at_fork(after_in_child=self._relays.clear)
        self.stream = Stream(self)

    def watch(self, reading_end: int, essential: tuple[int, ...]) -> None:
        """Call this before the first run, with the descriptors that no job may close."""
        self._reading_end = reading_end
        watch = select.poll()
        for descriptor in (1, 2, self._pipe, *essential):
            # A closed one is reported too, though on macOS only if some event is asked for.
            watch.register(descriptor, select.POLLHUP)
        watch.register(reading_end, select.POLLIN)
        self._poll = watch.poll

    @contextmanager
    def collecting(self) -> Iterator[_Pieces]:
        """Keep back what the caller writes meanwhile, and give it the pieces."""
        pieces = _Pieces()
        token = _collected.set(pieces)
        try:
            yield pieces
        finally:
            pieces.is_open = False
            _collected.reset(token)

    @contextmanager
    def as_record(self, level: int, logger: str) -> Iterator[None]:
        """What the caller writes meanwhile is one log record."""
        with self.collecting() as pieces:
            yield
        if pieces:
            self.send_record(current_run(), formatted_entry(pieces.text, level, logger))

    def send_record(self, run: int | None, entry: LogEntry) -> None:
        self._catch_up(run)
        if self._unfinished_lines:
            self._send(run, self._unfinished_lines.pop(run, b""))
        data = msgspec.msgpack.encode(entry)
        thread = threading.get_native_id() % 2**32  # It keeps the parts apart from those of other writers.
        for start in range(0, len(data), _CHUNK):
            chunk = data[start : start + _CHUNK]
            kind = RECORD_PART if start + _CHUNK < len(data) else RECORD_END
            self._write(FLAG + HEADER.pack(run or 0, len(chunk), kind, thread) + chunk)

    @contextmanager
    def relay(self, run: int) -> Iterator[int]:
        """Give a descriptor for a child process. What it writes there is marked with the run."""
        self._catch_up(run)
        reading, writing = os.pipe()
        try:
            relay = _Relay(reading, partial(self._send, run))
            self._relays[relay] = run
            threading.Thread(target=self._serve, args=[relay], name="sched-relay", daemon=True).start()
            yield writing
        finally:
            os.close(writing)

    def end_run(self, run: int) -> None:
        self._catch_up(run)
        if self._unfinished_lines:
            self._send(run, self._unfinished_lines.pop(run, b""))

    def end_sole_run(self, run: int) -> bool:
        """Returns False if a needed descriptor is gone. What comes unmarked from now on is the next run's."""
        if events := self._poll(0):
            for descriptor, event in events:
                if descriptor in (1, 2) and (self._pipe, event) not in events:
                    os.dup2(self._pipe, descriptor)  # A file object that a job made of it has closed it.
                elif (descriptor, event) != (self._reading_end, select.POLLIN):
                    return False
            self._write(FLAG + HEADER.pack(run, 0, END_OF_RUN, 0))
        self.end_run(run)
        return True

    def write(self, data: Any) -> int:
        if is_repeating():
            return len(data)
        if (pieces := _collected.get()) is not None and pieces.is_open:
            pieces.append(bytes(data))
            return len(data)
        run = current_run()
        self._catch_up(run)
        text = self._unfinished_lines.pop(run, b"") + data
        if text.endswith(b"\n") or len(text) >= _CHUNK:
            self._send(run, text)
        else:
            self._unfinished_lines[run] = text
        return len(data)

    def flush(self) -> None:
        run = current_run()
        self._send(run, self._unfinished_lines.pop(run, b""))

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def close(self) -> None:
        """Stay open, as later jobs need it."""

    def _serve(self, relay: "_Relay") -> None:
        relay.serve()
        del self._relays[relay]

    def _catch_up(self, run: int | None) -> None:
        """What the run's children have written so far goes before whatever comes next."""
        if self._relays:
            for relay, owner in self._relays.copy().items():
                if owner == run:
                    relay.forward()

    def _write(self, data: bytes) -> None:
        try:
            os.write(self._pipe, data)
        except BlockingIOError:  # A child process, such as Node's, has left the pipe so.
            os.set_blocking(self._pipe, True)
            os.write(self._pipe, data)

    def _send(self, run: int | None, text: bytes) -> None:
        for start in range(0, len(text), _CHUNK):
            chunk = text[start : start + _CHUNK]
            tag = b"" if run is None else FLAG + HEADER.pack(run, len(chunk), TEXT, 0)
            self._write(tag + chunk)


class Stream(io.TextIOWrapper):
    """This is a worker's `sys.stdout` and `sys.stderr`. Every job needs it, so none can disable it."""

    def __init__(self, capture: Any) -> None:
        super().__init__(capture, "utf-8", "backslashreplace", write_through=True)

    def detach(self) -> Any:
        return self.buffer

    def reconfigure(self, **_: Any) -> None:
        """It stays unbuffered and in UTF-8, which is how the output is read."""


class _Relay:
    def __init__(self, reading_end: int, send: Callable[[bytes], None]) -> None:
        os.set_blocking(reading_end, False)
        self._pipe = io.FileIO(reading_end)
        self._send = send
        self._lock = threading.RLock()

    def serve(self) -> None:
        """Relay until the last writer has gone."""
        watch = select.poll()
        watch.register(self._pipe, select.POLLIN)
        while watch.poll() and self.forward() != b"":
            pass
        with self._lock:
            self._pipe.close()

    def forward(self) -> bytes | None:
        with self._lock:
            if text := b"" if self._pipe.closed else self._pipe.read(_PIPE_BYTES):
                self._send(text)
            return text


def current_run() -> int | None:
    context = current.get()
    return context.run_id if context else None
