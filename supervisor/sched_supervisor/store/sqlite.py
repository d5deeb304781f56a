"""The SQLite database: one connection does all the writing and checkpointing."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from sched_protocol.requests import Enqueue

from . import sqlite_file
from .database import Columns, Fields, Row
from .disk import PAGE, Room, space
from .location import MEMORY
from .lock import PidLock
from .redo import RedoLog
from .sqlite_commits import Commits
from .sqlite_file import FAILURES, failure, reporting
from .sqlite_statements import alteration, bind, insertion, pieces

_WAL_PAGES = 1000
_VACUUM_PAGES = 1000
_VACUUM_EFFORT = 5_000_000
"""Pages to give back, times pages that are free: SQLite searches the free list for each. About 10 ms."""
_SPARE_PAGES = 256


class Sqlite:
    shared = False
    inbox_fd = None

    def __init__(self, path: str) -> None:
        self.label = path
        self._room = None if path == MEMORY else Room(path)
        self.is_new = path == MEMORY or not os.path.exists(path)
        with reporting(path), ExitStack() as held:
            self._connection, log = _open_in_memory(held) if path == MEMORY else _open_file(path, held)
            self._commits = Commits(self._connection, log)
            held.callback(self._wind_up)
            self._held = held.pop_all()

    def read(self, sql: str, *values: Any) -> list[Row]:
        try:
            return self._commits.read(*bind(sql, values))
        except FAILURES as error:
            raise failure(self.label, error) from error

    def write(self, sql: str, *values: Any) -> None:
        self._write(*bind(sql, values))

    def insert(self, table: str, same: Fields, each: Columns) -> None:
        for rows, values in pieces(list(each.values())):
            self._write(insertion(table, tuple(same), tuple(each), rows), [*same.values(), *values])

    def update(self, table: str, keys: Columns, same: Fields, each: Columns) -> None:
        for rows, values in pieces([*keys.values(), *each.values()]):
            sql = alteration(table, tuple(keys), tuple(same), tuple(each), rows)
            self._write(sql, [*same.values(), *values])

    def commit(self) -> None:
        try:
            self._commits.commit()
        except FAILURES as error:
            raise failure(self.label, error) from error

    def rollback(self) -> None:
        self._commits.rollback()

    def recover(self) -> None:
        # On a full disk, a WAL that has been checkpointed can be written over without growing.
        with suppress(sqlite3.Error):
            self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def close(self) -> None:
        self._held.close()

    def keep_alive(self) -> None:
        """The lock needs no renewal."""

    def tidy(self) -> None:
        if self._room:
            self._room.forget()
        with reporting(self.label):
            if pages := self._pages_to_give_back():
                self._commits.settle()
                self._connection.executescript(f"PRAGMA incremental_vacuum({pages}); PRAGMA wal_checkpoint")
            self._commits.fold_with_this_turn()

    def shortage(self, incoming: int) -> str | None:
        return self._room.shortage(incoming) if self._room else None

    def check_key(self, *names: str) -> None:
        """Any length will do."""

    def take_inbox(self) -> list[tuple[bytes, Enqueue]]:
        return []

    def _write(self, sql: str, values: Sequence[Any]) -> None:
        try:
            self._commits.write(sql, values)
        except FAILURES as error:
            raise failure(self.label, error) from error

    def _pages_to_give_back(self) -> int:
        """None while the free ones are few enough to be used again soon."""
        ((free,),) = self.read("PRAGMA freelist_count")
        if not free:
            return 0
        if self.shortage(0):
            return _SPARE_PAGES
        ((pages,),) = self.read("PRAGMA page_count")
        return min(_VACUUM_PAGES, _VACUUM_EFFORT // free + 1) if free > max(_SPARE_PAGES, pages // 8) else 0

    def _wind_up(self) -> None:
        self._commits.rollback()
        with suppress(*FAILURES):  # the log stays, for the next start
            self._commits.settle()


def _open_in_memory(held: ExitStack) -> tuple[sqlite3.Connection, RedoLog | None]:
    connection = sqlite3.connect(MEMORY, isolation_level=None, check_same_thread=False)
    sqlite_file.lay_out(held.enter_context(closing(connection)))
    return connection, None


def _open_file(path: str, held: ExitStack) -> tuple[sqlite3.Connection, RedoLog | None]:
    folder = os.path.dirname(path)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    held.callback(PidLock(f"{path}.lock").release)
    (sqlite_file.check if os.path.exists(path) else sqlite_file.create)(path)
    log = held.enter_context(closing(RedoLog(path)))
    connection = held.enter_context(closing(sqlite_file.connect(path, "rw")))
    wal_pages = max(min(_WAL_PAGES, space(folder)[1] // PAGE // 4), 1)  # a checkpoint must fit in the reserve
    connection.executescript(
        f"""PRAGMA synchronous = FULL;
        PRAGMA fullfsync = ON;
        PRAGMA journal_mode = WAL;
        PRAGMA wal_autocheckpoint = {wal_pages};
        PRAGMA journal_size_limit = {2 * wal_pages * PAGE};
        PRAGMA cache_size = -8192;
        PRAGMA temp_store = MEMORY;
        PRAGMA secure_delete = FAST"""
    )
    return connection, log
