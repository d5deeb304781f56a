"""Requests and replies are encoded and framed here, for every kind of connection."""

import os
import struct
import time
from functools import cache, reduce
from operator import or_
from typing import TYPE_CHECKING, Any, get_args

import msgspec
from msgspec import Raw, Struct

from .errors import REFUSALS, InvalidRequest, Refused
from .limits import MESSAGE_BYTES, MIB
from .requests import Answer, Request

VERSION = 1

if TYPE_CHECKING:
    AnyRequest = Request[Any]
else:
    AnyRequest = reduce(or_, Request.__subclasses__())

encode = msgspec.msgpack.Encoder().encode


class _Envelope(Struct, array_like=True, gc=False):
    """The envelope is the same in every version, so that a mismatch can be answered."""

    version: int
    request_id: bytes
    request: Raw


class Reply(Struct, array_like=True, gc=False):
    request_id: bytes
    answer: Raw
    refusal: tuple[str, str] | None = None

    @classmethod
    def refusing(cls, request_id: bytes, error: Refused) -> "Reply":
        return cls(request_id, Raw(encode(None)), (type(error).__name__, str(error)))

    def answer_to(self, request: Request[Answer]) -> Answer:
        if self.refusal:
            kind, message = self.refusal
            raise REFUSALS.get(kind, Refused)(message)
        answer: Answer = _answer_decoder(type(request)).decode(self.answer)
        return answer


class Unreadable(Exception):
    """A message was not a valid request. The error carries the reply that says so."""

    def __init__(self, request_id: bytes, cause: str) -> None:
        super().__init__(cause)
        self.reply = Reply.refusing(request_id, InvalidRequest(cause))


_REQUEST_ID_BYTES = 16
_MALFORMED = (msgspec.DecodeError, MemoryError, RecursionError, UnicodeDecodeError)
_decode_envelope = msgspec.msgpack.Decoder(_Envelope).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode


def new_request_id() -> bytes:
    """Ids are unique and rise with time, so that the store appends its idempotency records."""
    return time.time_ns().to_bytes(8) + os.urandom(8)


def time_of(request_id: bytes) -> float:
    """When the request was made, on its client's clock."""
    return int.from_bytes(request_id[:8]) / 1e9


def encode_request(request_id: bytes, request: Request[Any]) -> bytes:
    message = encode((VERSION, request_id, request))
    check_size(len(message))
    return message


def decode_request(message: bytes) -> tuple[bytes, Request[Any]]:
    request_id = b""
    try:
        envelope = _decode_envelope(message)
        request_id = envelope.request_id[:_REQUEST_ID_BYTES]
        if envelope.version != VERSION:
            versions = f"the client speaks protocol {envelope.version} and the supervisor speaks {VERSION}"
            raise Unreadable(request_id, f"{versions}: install the same release on both")
        return request_id, _request_decoder().decode(envelope.request)
    except _MALFORMED as error:
        raise Unreadable(request_id, f"the request is not valid: {error}") from None


def check_readable(message: bytes) -> Request[Any]:
    """Decode a request where no reply will carry a refusal. Raises InvalidRequest."""
    try:
        return decode_request(message)[1]
    except Unreadable as error:
        raise InvalidRequest(str(error)) from None


def check_size(size: int) -> None:
    if size > MESSAGE_BYTES:
        sizes = f"the request takes {size / MIB:.0f} MiB and the limit is {MESSAGE_BYTES // MIB} MiB"
        raise InvalidRequest(f"{sizes}: send it in parts")


@cache
def _request_decoder() -> "msgspec.msgpack.Decoder[AnyRequest]":
    return msgspec.msgpack.Decoder(AnyRequest)


@cache
def _answer_decoder(kind: Any) -> "msgspec.msgpack.Decoder[Any]":
    (answer,) = get_args(kind.__orig_bases__[0])
    return msgspec.msgpack.Decoder(answer)


_LENGTH = struct.Struct("!I")


def frame(message: bytes) -> bytes:
    """Prefix a message with its length, for a byte stream."""
    return _LENGTH.pack(len(message)) + message


class Deframer:
    """A deframer cuts a byte stream back into messages."""

    def __init__(self, limited: bool = False) -> None:
        self._partial = bytearray()
        self._limited = limited

    @property
    def awaited(self) -> int:
        """The size of the message that has begun to arrive, or 0 while none is known."""
        return _LENGTH.unpack_from(self._partial)[0] if len(self._partial) >= _LENGTH.size else 0

    @property
    def missing(self) -> int:
        """How many bytes that message still lacks."""
        return _LENGTH.size + self.awaited - len(self._partial)

    def feed(self, data: bytes | memoryview) -> list[bytes]:
        partial = self._partial
        size = len(data) - _LENGTH.size
        if not partial and 0 < size <= MESSAGE_BYTES and _LENGTH.unpack_from(data)[0] == size:
            return [bytes(data[-size:])]  # Most reads bring one whole message.
        messages = []
        position = 0
        if partial:
            partial += data
        stream = partial or data
        while (start := position + _LENGTH.size) <= len(stream):
            (size,) = _LENGTH.unpack_from(stream, position)
            if self._limited:
                check_size(size)
            if start + size > len(stream):
                break
            position = start + size
            messages.append(bytes(memoryview(partial)[start:position] if partial else data[start:position]))
        if partial:
            del partial[:position]
        elif position < len(data):
            partial += data[position:]
        return messages
