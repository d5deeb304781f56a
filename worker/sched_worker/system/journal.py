"""The journal records what a worker has finished of its current batch, and outlives the worker.

It is a mapped file, never synced: the worker's id, a count of the runs that it has taken up,
then outcomes, each behind its length and checksum.
"""

import mmap
import os
import struct
from zlib import crc32

import msgspec

from sched_protocol.pool.messages import Outcome

SIZE = 128 * 1024
_START = 256
_COUNT = struct.Struct("<Q")
_ID_BYTES = _START - _COUNT.size
_HEADER = struct.Struct("<II")
_END = bytes(_HEADER.size)

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Outcome).decode


class Journal:
    def __init__(self, path: str) -> None:
        with open(path, "r+b") as file:
            self._map = mmap.mmap(file.fileno(), SIZE)
        self._position = _START

    @classmethod
    def create(cls, path: str) -> "Journal":
        # Real zeros: touching a hole in a mapped file on a full disk kills the process.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(bytes(SIZE))
        return cls(path)

    @property
    def worker(self) -> str:
        return self._map[:_ID_BYTES].rstrip(b"\0").decode(errors="replace")

    @worker.setter
    def worker(self, worker: str) -> None:
        self._map[:_ID_BYTES] = worker.encode().ljust(_ID_BYTES, b"\0")

    @property
    def taken(self) -> int:
        """It counts a batch as the worker comes to it, and a shared run once its ticket has been tried."""
        count: int = _COUNT.unpack_from(self._map, _ID_BYTES)[0]
        return count

    @taken.setter
    def taken(self, count: int) -> None:
        self._map[_ID_BYTES:_START] = _COUNT.pack(count)

    def clear(self) -> None:
        """Call this only once all that it holds is committed."""
        self._position = _START
        self._map[_START : _START + len(_END)] = _END

    def append(self, outcome: Outcome) -> bool:
        """Returns False if there is no room."""
        body = _encode(outcome)
        start = self._position
        end = start + _HEADER.size + len(body)
        if end + len(_END) > SIZE:
            return False
        self._map[start : end + len(_END)] = _HEADER.pack(len(body), crc32(body)) + body + _END
        self._position = end
        return True

    def read(self) -> list[Outcome]:
        """Return the whole outcomes that were appended since the last read."""
        outcomes: list[Outcome] = []
        while True:
            length, checksum = _HEADER.unpack_from(self._map, self._position)
            start = self._position + _HEADER.size
            body = self._map[start : start + length]
            if not length or crc32(body) != checksum:
                return outcomes
            outcomes.append(_decode(body))
            self._position = start + length

    def close(self) -> None:
        self._map.close()
