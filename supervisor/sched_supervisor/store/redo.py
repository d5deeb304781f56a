"""The redo log, which makes a small commit durable with one short write.

A SQLite commit writes every page that it has touched, which takes about twice as long. So SQLite's
transaction stays open across small commits, and their statements go here. From time to time they are
*folded* in: SQLite commits, with a new epoch. A record counts only in the epoch that it names, so none is
ever applied twice, or to another store.
"""

import os
import sqlite3
import stat
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from msgspec import msgpack

from ..core.ledger import StoreError
from .disk import sync, sync_path

SUFFIX = "-redo"
LAYOUT = "CREATE TABLE redo (epoch BLOB NOT NULL); INSERT INTO redo VALUES (randomblob(8))"

Statement = tuple[str, Sequence[Any]]

_SIZE = 256 * 1024
_RECORD_BYTES = _SIZE // 8
_HEADER = struct.Struct("<8sII")
"""The epoch, the length of the statements that follow, and a checksum."""

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(list[Statement]).decode


class RedoLog:
    def __init__(self, store: str) -> None:
        self._store, self._epoch = store, b""
        self._file = os.open(store + SUFFIX, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self.length = os.fstat(self._file).st_size
        """Of the records that SQLite has not committed. Before the first replay, that of the file."""
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def replay(self, connection: sqlite3.Connection) -> None:
        epoch, end = replay(connection, self._store, os.pread(self._file, self.length, 0))
        if epoch == self._epoch and end < self.length:  # it was whole when it was written
            raise _damage(self._store)
        self._epoch, self.length = epoch, end

    def append(self, statements: list[Statement]) -> bool:
        """Whether they are on disk. If not, the caller must fold, which also voids a half-written record."""
        body = _encode(statements)
        end = self.length + _HEADER.size + len(body)
        if len(body) > _RECORD_BYTES or end > _SIZE:
            return False
        record = _HEADER.pack(self._epoch, len(body), _checksum(self._epoch, body)) + body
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
                os.remove(self._store + SUFFIX)

    def _prepare(self) -> None:
        model = os.stat(self._store)
        with suppress(OSError):  # as SQLite does for its log, so that a start as root locks nobody out
            os.fchmod(self._file, stat.S_IMODE(model.st_mode))
            os.fchown(self._file, model.st_uid, model.st_gid)
        with suppress(OSError):  # only for speed: a write that needs no new block has no metadata to sync
            os.pwrite(self._file, bytes(max(_SIZE - self.length, 0)), self.length)
        # A killed supervisor may have written to either log without syncing, and we are about to rely on it.
        for path in self._store + SUFFIX, f"{self._store}-wal", os.path.dirname(self._store):
            with suppress(FileNotFoundError):
                sync_path(path)

    def _sync(self) -> None:
        sync(self._file)


def read(store: str) -> bytes:
    """A store that was closed in good order has no log."""
    try:
        return Path(store + SUFFIX).read_bytes()
    except FileNotFoundError:
        return b""


def replay(connection: sqlite3.Connection, store: str, log: bytes) -> tuple[bytes, int]:
    """Begin a transaction, and repeat in it what the file lacks. Returns the epoch, and its records' end."""
    connection.execute("BEGIN")
    epoch, end = connection.execute("SELECT epoch FROM redo").fetchall()[0][0], 0
    while (start := end + _HEADER.size) <= len(log):
        named, length, checksum = _HEADER.unpack_from(log, end)
        if named != epoch or _checksum(epoch, body := log[start : start + length]) != checksum or not body:
            break
        for sql, values in _decode(body):
            connection.execute(sql, values)
        end = start + length
    if log.find(epoch, end + 1) >= 0:  # a crash can tear only the last record
        raise _damage(store)
    return epoch, end


def fold(connection: sqlite3.Connection) -> None:
    connection.execute("UPDATE redo SET epoch = randomblob(8)")
    connection.execute("COMMIT")


def _checksum(epoch: bytes, body: bytes) -> int:
    """With the epoch, or a torn write could put a new one before an old record."""
    return crc32(body, crc32(epoch))


def _damage(store: str) -> StoreError:
    return StoreError(
        f"The store {store} is damaged: a commit in {store}{SUFFIX} cannot be read. It was left as it is:"
        " restore a backup, or move that file away to go on without about the last second of commits."
    )
