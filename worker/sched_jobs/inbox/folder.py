"""A state folder's inbox is a SQLite file, which clients write while no supervisor answers them."""

import os
import random
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from time import monotonic, sleep
from urllib.parse import quote

from sched_protocol.locations import INBOX, INBOX_FIFO, disk_room

_LOCK_SECONDS = 1.0
_LONGEST_PAUSE = 0.002

# The socket's group may write the folder's files but not make any, so the journal must never be deleted.
# SQLite deletes one that a crash has left unless it finds it in exclusive mode. A WAL would be deleted too.
_BEGIN = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = TRUNCATE;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA trusted_schema = OFF;
    BEGIN EXCLUSIVE"""

FAILURES = sqlite3.Error, OSError


@contextmanager
def transaction(folder: str, timeout: float) -> Iterator[sqlite3.Connection]:
    """Have the inbox to oneself. No connection is kept, so none is open during a fork or an idle spell."""
    deadline = monotonic() + timeout
    while (connection := _try_to_begin(os.path.join(folder, INBOX), monotonic() >= deadline)) is None:
        sleep(random.SystemRandom().uniform(0, _LONGEST_PAUSE))  # SQLite's own pauses grow to 100 ms.
    with closing(connection):
        yield connection
        connection.commit()


def _try_to_begin(path: str, is_last_try: bool) -> sqlite3.Connection | None:
    uri = f"file:{quote(os.fsencode(path))}?mode=rw"
    connection = sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None)
    try:
        connection.executescript(_BEGIN)
    except sqlite3.Error as error:
        connection.close()
        if is_last_try or error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    return connection


class _Batch:
    def __init__(self) -> None:
        self.rows: list[tuple[bytes, bytes]] = []
        self.is_over = False
        self.error: Exception | None = InterruptedError("the write was interrupted")


class InboxWriter:
    """The threads of one process share a writer, and those that come during a commit share the next."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._changed = threading.Condition()
        self._next = _Batch()
        self._is_writing = False

    def put(self, request_id: bytes, message: bytes) -> None:
        """The request is on disk when this returns. Raises one of FAILURES."""
        self._require_room(len(message))
        with self._changed:
            batch = self._next
            batch.rows.append((request_id, message))
            self._changed.wait_for(lambda: batch.is_over or not self._is_writing)
            if is_ours := not batch.is_over:
                self._is_writing = True
                self._next = _Batch()
        if is_ours:
            self._write(batch)
        if batch.error:
            raise batch.error

    def _write(self, batch: _Batch) -> None:
        try:
            with transaction(self._folder, _LOCK_SECONDS) as inbox:
                inbox.executemany("INSERT OR IGNORE INTO inbox (token, request) VALUES (?, ?)", batch.rows)
            batch.error = None
            self._notify()
        except FAILURES as error:
            batch.error = error
        finally:
            with self._changed:
                batch.is_over = True
                self._is_writing = False
                self._changed.notify_all()

    def _require_room(self, size: int) -> None:
        """The store may be on this disk, and needs the reserve to work its queue off."""
        free, reserve = disk_room(self._folder)
        if free - size < reserve:
            raise OSError("its disk is too full")

    def _notify(self) -> None:
        """A supervisor also looks by itself, so a failure only delays the request."""
        with suppress(OSError):
            # It is opened for reading too, so that the write cannot bring a SIGPIPE.
            fifo = os.open(os.path.join(self._folder, INBOX_FIFO), os.O_RDWR | os.O_NONBLOCK)
            try:
                os.write(fifo, b".")
            finally:
                os.close(fifo)
