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
_LONGEST_PAUSE = 0.004
_PAUSE_HALVED_AFTER = 0.01

# The socket's group may write the folder's files but not make any, so the journal must never be deleted.
# SQLite deletes one that a crash has left unless it finds it in exclusive mode. A WAL would be deleted too.
_BEGIN = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = TRUNCATE;
    PRAGMA locking_mode = NORMAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA trusted_schema = OFF;
    BEGIN EXCLUSIVE"""

FAILURES = sqlite3.Error, OSError


# A child would inherit SQLite's own record of a lock, and find the file locked for good.
_in_use = threading.Lock()
os.register_at_fork(before=_in_use.acquire, after_in_parent=_in_use.release, after_in_child=_in_use.release)
_random = random.SystemRandom()  # Forked web workers must not pause in step.


@contextmanager
def transaction(folder: str, timeout: float) -> Iterator[sqlite3.Connection]:
    """Have the inbox to oneself. No connection is kept, so none is open during a fork or an idle spell."""
    uri = f"file:{quote(os.fsencode(os.path.join(folder, INBOX)))}?mode=rw"
    start = monotonic()
    while True:
        with _in_use, closing(sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None)) as connection:
            if _begin(connection, is_last_try=monotonic() >= start + timeout):
                yield connection
                connection.commit()
                return
        sleep(_pause(monotonic() - start, timeout))


def _begin(connection: sqlite3.Connection, is_last_try: bool) -> bool:
    try:
        connection.executescript(_BEGIN)
    except sqlite3.Error as error:
        if is_last_try or error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


def _pause(waited: float, timeout: float) -> float:
    """SQLite's own pauses grow, which favours the newest. These favour who has waited, or has little time."""
    longest = min(
        _LONGEST_PAUSE / (1 + waited / _PAUSE_HALVED_AFTER), _LONGEST_PAUSE * timeout / _LOCK_SECONDS
    )
    return _random.uniform(0, longest)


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
        self._yields_until = 0.0
        """After it has had to wait for the file, it lets another process have the next turn."""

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
            sleep(max(self._yields_until - monotonic(), 0))
            start = monotonic()
            with transaction(self._folder, _LOCK_SECONDS) as inbox:
                has_waited = monotonic() - start > _LONGEST_PAUSE / 2
                inbox.executemany("INSERT OR IGNORE INTO inbox (token, request) VALUES (?, ?)", batch.rows)
            batch.error = None
            self._yields_until = monotonic() + has_waited * _LONGEST_PAUSE / 2
            self._notify()
        except FAILURES as error:
            batch.error = error
        finally:
            with self._changed:
                batch.is_over = True
                self._is_writing = False
                self._changed.notify_all()

    def _require_room(self, size: int) -> None:
        """The store may be on this disk, and needs room to take the inbox in beside its reserve."""
        free, reserve = disk_room(self._folder)
        if free - 2 * (size + os.path.getsize(os.path.join(self._folder, INBOX))) < reserve:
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
