"""A remote peer's messages are put together from their chunks, as far as there is room for them."""

from time import monotonic
from typing import NamedTuple

import msgpack
import msgspec

from sched_protocol.limits import MESSAGE_BYTES, MIB
from sched_protocol.records import Role
from sched_protocol.remote import messages
from sched_worker.system.reactor import Timer

from .buffers import SMALL_BYTES
from .services import ListenerServices

_REPORT_BYTES = 1024 * MIB
"""A pool of release 0.1.0 sends all the results that it has gathered in an outage as one report."""
_CALL_BYTES = MESSAGE_BYTES + 1024
_HEAD_BYTES = 32
_LENGTH_BYTES = {b"\xc5": 2, b"\xc6": 4}
"""The length takes so many bytes after each of msgpack's markers for long binary data."""
_STALL_SECONDS = 10.0
_decode = msgspec.msgpack.Decoder(messages.Up).decode


class Whole(NamedTuple):
    message: messages.Up
    reserved: int
    """It holds so many bytes of the buffers. Whoever takes the message releases them."""


class Dropped(NamedTuple):
    """This stands for a call that found no room. One peer cannot be left unread without all the others."""

    number: int


class Reassembler:
    def __init__(self, services: ListenerServices, role: Role) -> None:
        self._reactor = services.reactor
        self._buffers = services.buffers
        self._role = role
        self._data: bytearray | None = None
        """It is None if the message is not being kept."""
        self._number: int | None = None
        self._received = self._reserved = 0
        self._heard_at = 0.0
        self._stall_check: Timer | None = None

    def add(self, chunk: bytes) -> Whole | Dropped | None:
        """Returns the message that this chunk completes, if any. Raises ValueError."""
        body = memoryview(chunk)[1:]
        is_last = not chunk.startswith(messages.MORE)
        if not self._received:
            if is_last and len(body) <= SMALL_BYTES:
                return Whole(_read(body), 0)
            self._begin(body)
        self._received += len(body)
        self._heard_at = monotonic()
        try:
            self._append(body)
            return self._finish() if is_last else None
        except BaseException:
            self.clear()
            raise

    def clear(self) -> None:
        self._discard()
        self._received = 0
        self._number = None

    def _begin(self, body: memoryview) -> None:
        """Only calls and reports are large. Pools are trusted, and their reports never wait for room."""
        self.clear()
        if (head := _head_of_call(body)) is None:
            self._data = bytearray() if self._role == "worker" else None
            return
        self._number, size = head
        if size <= _CALL_BYTES and self._buffers.remote.reserve(size):
            self._data = bytearray()
            self._reserved = size
            self._stall_check = self._reactor.after(_STALL_SECONDS, self._check_for_stall)

    def _append(self, body: memoryview) -> None:
        limit = _REPORT_BYTES if self._role == "worker" else _CALL_BYTES
        if self._received > limit:
            raise ValueError(f"a message is larger than the limit of {limit // MIB} MiB")
        if 0 < self._reserved < self._received:
            raise ValueError("a message is not valid: it is longer than it said")
        if self._data is not None:
            self._data += body

    def _finish(self) -> Whole | Dropped:
        result: Whole | Dropped
        if self._data is not None:
            result = Whole(_read(self._data), self._reserved)
            self._reserved = 0
        elif self._number is not None:
            result = Dropped(self._number)
        else:
            raise ValueError("a message is not valid: with this key, only a call can be so large")
        self.clear()
        return result

    def _check_for_stall(self) -> None:
        if self._buffers.remote.is_short_of_room and monotonic() >= self._heard_at + _STALL_SECONDS:
            self._discard()
        else:
            self._stall_check = self._reactor.after(_STALL_SECONDS / 4, self._check_for_stall)

    def _discard(self) -> None:
        if self._stall_check:
            self._stall_check.cancel()
        self._buffers.remote.release(self._reserved)
        self._data = None
        self._reserved = 0
        self._stall_check = None


def _head_of_call(body: memoryview) -> tuple[int, int] | None:
    """Returns the number and the whole size of the large call that starts like this, if one does."""
    reader = msgpack.Unpacker(max_buffer_size=_HEAD_BYTES)
    reader.feed(body[:_HEAD_BYTES])
    try:
        fields = reader.read_array_header()
        tag = reader.unpack()
        number = reader.unpack()
        size = int.from_bytes(reader.read_bytes(_LENGTH_BYTES[bytes(reader.read_bytes(1))]))
    except (msgpack.UnpackException, ValueError, TypeError, KeyError):
        return None
    is_call = (fields, tag, type(number)) == (3, messages.Call.__name__, int)
    return (number, reader.tell() + size) if is_call else None


def _read(data: bytearray | memoryview) -> messages.Up:
    try:
        message: messages.Up = _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"a message is not valid: {error}") from None
    return message
