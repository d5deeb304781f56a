"""The redo log, which makes a small commit durable with one short write.

A SQLite commit writes every page that it has touched, which takes about twice as long. So SQLite's
transaction stays open across small commits, and their statements go here. From time to time they are
*folded* in: SQLite commits, with a new epoch. A record counts only in the epoch that it names, so none is
ever applied twice, or to another store.
"""

import os
import sqlite3
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from msgspec import msgpack

from .disk import sync, sync_path

SUFFIX = "-redo"
LAYOUT = "CREATE TABLE redo (epoch BLOB NOT NULL); INSERT INTO redo VALUES (randomblob(8))"

Statement = tuple[str, Sequence[Any]]

_SIZE = 256 * 1024
_RECORD_BYTES = _SIZE // 8
_HEADER = struct.Struct("<8sII")
"""The epoch, and the length and checksum of the statements that follow."""

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(list[Statement]).decode


class RedoLog:
    def __init__(self, store: str) -> None:
        self._path = store + SUFFIX
        # Real zeros: a write that needs no new block has no metadata to sync.
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "ab") as file:
            file.write(bytes(max(_SIZE - file.tell(), 0)))
        sync_path(self._path)
        sync_path(os.path.dirname(store))
        self._file = os.open(self._path, os.O_RDWR)
        self._epoch = b""
        self.length = _SIZE
        """Of the records that SQLite has not committed. Until the first replay, any of the file may be."""

    def replay(self, connection: sqlite3.Connection) -> None:
        self._epoch, self.length = replay(connection, os.pread(self._file, self.length, 0))

    def append(self, statements: list[Statement]) -> bool:
        """Whether they are on disk. If not, the caller must fold, which also voids a half-written record."""
        body = _encode(statements)
        end = self.length + _HEADER.size + len(body)
        if len(body) > _RECORD_BYTES or end > _SIZE:
            return False
        record = _HEADER.pack(self._epoch, len(body), crc32(body)) + body
        try:
            if os.pwrite(self._file, record, self.length) < len(record):
                return False
            self._sync()
        except OSError:
            return False
        self.length = end
        return True

    def fold(self, connection: sqlite3.Connection) -> None:
        fold(connection)
        self.length = 0

    def close(self) -> None:
        os.close(self._file)
        if not self.length:
            with suppress(OSError):
                os.remove(self._path)

    def _sync(self) -> None:
        sync(self._file)


def read(store: str) -> bytes:
    """A store that was closed in good order has no log."""
    try:
        return Path(store + SUFFIX).read_bytes()
    except FileNotFoundError:
        return b""


def replay(connection: sqlite3.Connection, log: bytes) -> tuple[bytes, int]:
    """Within an open transaction, repeat what it lacks. Returns the epoch, and where its records end."""
    epoch, end = connection.execute("SELECT epoch FROM redo").fetchall()[0][0], 0
    while (start := end + _HEADER.size) <= len(log):
        named, length, checksum = _HEADER.unpack_from(log, end)
        if named != epoch or not length or crc32(body := log[start : start + length]) != checksum:
            break
        for sql, values in _decode(body):
            connection.execute(sql, values)
        end = start + length
    return epoch, end


def fold(connection: sqlite3.Connection) -> None:
    connection.execute("UPDATE redo SET epoch = randomblob(8)")
    connection.execute("COMMIT")
