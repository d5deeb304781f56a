"""A supervisor and its remote peers exchange these messages over TCP, inside CURVE.

A message whose tag is not its name keeps the tag of release 0.1.0, whose peers must still understand it.
"""

import re
from collections.abc import Iterator

import zmq
from msgspec import Struct

from sched_protocol.limits import MIB
from sched_protocol.pool.session import CommandBatch, Report
from sched_protocol.text import quoted
from sched_protocol.wire import encode

CHUNK_BYTES = MIB
"""Messages go up in chunks, since libzmq lets even a stranger send a frame of the largest size allowed."""
MORE = b"+"
LAST = b"."
"""Each chunk starts with MORE or LAST."""

_POLLIN = int(zmq.POLLIN)  # arithmetic on pyzmq's enums costs more than a message
_SILENCE_SECONDS = 6
_ADDRESS = re.compile(r"tcp://(\[[0-9a-f:.]+\]|[a-z0-9][\w.-]*):([0-9]{1,5})/?", re.ASCII | re.IGNORECASE)


class _Message(Struct, tag=True, array_like=True):
    pass


class Hello(_Message):
    """A Hello is the same in every version, so that a mismatch can be answered."""

    version: int
    as_pool: bool


class Call(_Message):
    number: int
    request: bytes


class ReportMessage(_Message, tag="Reporting"):
    report: Report


class Leading(_Message):
    """This or NotLeading answers a Hello, and is sent again whenever the leadership changes."""

    term: int
    """What was asked in another term will never be answered."""
    lease: float


class NotLeading(_Message, tag="Waiting"):
    why: str


class CallReply(_Message, tag="Answer"):
    number: int
    reply: bytes


class CommandsMessage(_Message, tag="Ordering"):
    batch: CommandBatch


class Rejected(_Message):
    """The supervisor refuses this peer, and trying again will not help."""

    why: str


Up = Hello | Call | ReportMessage
Down = Leading | NotLeading | CallReply | CommandsMessage | Rejected


def chunks(message: Up) -> Iterator[bytes]:
    data = encode(message)
    for start in range(0, len(data), CHUNK_BYTES):
        end = start + CHUNK_BYTES
        yield (MORE if end < len(data) else LAST) + data[start:end]


def read_addresses(text: str) -> tuple[str, ...]:
    """Read a list of addresses with commas or spaces between them. Raises ValueError."""
    addresses = []
    for word in text.replace(",", " ").split() or [text]:
        if not ((match := _ADDRESS.fullmatch(word)) and 0 < int(match[2]) < 2**16):
            shown = "one with a password in it" if "@" in word or "password=" in text else quoted(word)
            raise ValueError(f"a supervisor's address is tcp://HOST:PORT, not {shown}")
        addresses.append(f"tcp://{match[1]}:{int(match[2])}")
    return tuple(dict.fromkeys(addresses))


def set_keepalive(socket: "zmq.Socket[bytes]") -> None:
    """Have the kernel end a dead connection. ZeroMQ's heartbeats would also end one that is just slow."""
    socket.set(zmq.TCP_KEEPALIVE, 1)
    socket.set(zmq.TCP_KEEPALIVE_IDLE, _SILENCE_SECONDS // 2)
    socket.set(zmq.TCP_KEEPALIVE_INTVL, 1)
    socket.set(zmq.TCP_KEEPALIVE_CNT, _SILENCE_SECONDS // 2)
    socket.set(zmq.TCP_MAXRT, _SILENCE_SECONDS * 1000)


def has_message(socket: "zmq.Socket[bytes]") -> bool:
    """Ask after every use of a socket: its descriptor signals only changes."""
    flags: int = socket.get(zmq.EVENTS)  # type: ignore[assignment]
    return bool(flags & _POLLIN)
