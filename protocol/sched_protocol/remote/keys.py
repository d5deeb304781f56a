"""A user is handed their CURVE key as one string, which is written and read here."""

import os
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass, field
from zlib import crc32

from sched_protocol.errors import Forbidden

_BYTES = 32
_PREFIX = "sched_"
_WRITTEN = re.compile(rf"""[\s\ufeff"']*{_PREFIX}([\w-]{{88}})[\s"']*""", re.ASCII)


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)
    server: bytes
    """The supervisors' public key, by which a peer knows that it has reached them."""

    def write(self) -> str:
        halves = self.secret + self.server
        return _PREFIX + urlsafe_b64encode(halves + _checksum(halves)).decode()

    @classmethod
    def read(cls, text: str) -> "Key":
        """Raises Forbidden, which never repeats the text."""
        if not text.strip():
            raise Forbidden("A remote supervisor needs a key in SCHED_KEY. Make one with `sched keys add`.")
        written = _WRITTEN.fullmatch(text)
        data = urlsafe_b64decode(written[1]) if written else b""
        halves = data[: 2 * _BYTES]
        checksum = data[2 * _BYTES :]
        if checksum != _checksum(halves):
            raise Forbidden(
                "SCHED_KEY is not a key, or was cut short or mistyped. "
                f"It must be the whole line that `sched keys add` printed, which starts with {_PREFIX}."
            )
        return cls(halves[:_BYTES], halves[_BYTES:])


def new_secret() -> bytes:
    return os.urandom(_BYTES)


def public_half(secret: bytes) -> bytes:
    import zmq
    from zmq.utils import z85

    public: bytes = z85.decode(zmq.curve_public(z85.encode(secret)))
    return public


def _checksum(halves: bytes) -> bytes:
    return crc32(halves).to_bytes(4)[:2]
