"""A SQLite store of format 1 kept about its last second of commits in a redo log, which this replays.

Each record holds SQL statements behind a header. It counts only if it names the epoch that is in the store's
table `redo`, which changed whenever SQLite itself committed them.
"""

import sqlite3
import struct
from pathlib import Path
from typing import Any
from zlib import crc32

from msgspec import msgpack

from sched_supervisor.core.store import StoreError

FORMAT = 1
SUFFIX = "-redo"

_HEADER = struct.Struct("<8sII")
"""The epoch, the length of the statements that follow, and a checksum of both."""


def read(store: str) -> bytes:
    """A store that was closed in good order has no log."""
    try:
        return Path(store + SUFFIX).read_bytes()
    except FileNotFoundError:
        return b""


def replay(connection: sqlite3.Connection, store: str, log: bytes) -> None:
    """Repeat what the file lacks, in the caller's transaction."""
    epoch = connection.execute("SELECT epoch FROM redo").fetchall()[0][0]
    end = 0
    while (start := end + _HEADER.size) <= len(log):
        named, length, checksum = _HEADER.unpack_from(log, end)
        body = log[start : start + length]
        if named != epoch or not body or crc32(body, crc32(epoch)) != checksum:
            break
        for sql, values in msgpack.decode(body, type=list[tuple[str, list[Any]]]):
            connection.execute(sql, values)
        end = start + length
    connection.execute("UPDATE redo SET epoch = randomblob(8)")
    if log.find(epoch, end + 1) >= 0:  # A crash can tear only the last record.
        raise StoreError(
            f"The store {store} is damaged: a commit in {store}{SUFFIX} cannot be read. It was left as it is:"
            " restore a backup, or move that file away to go on without about the last second of commits."
        )
