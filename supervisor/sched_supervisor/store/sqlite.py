"""The SQLite database: one connection does all the writing and checkpointing."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from sched_protocol.requests import Enqueue

from ..core.ledger import StoreError
from . import redo, sqlite_file
from .database import Columns, Fields, Row
from .disk import PAGE, Room, space
from .location import MEMORY
from .lock import PidLock
from .redo import RedoLog
from .sqlite_commits import Commits, LoggedCommits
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

    def __init__(self, path: str, logged: bool = False) -> None:
        self.label = path
        self._room = None if path == MEMORY else Room(path)
        with reporting(path), ExitStack() as held:
            if path == MEMORY:
                self.is_new = True
                connection = sqlite3.connect(MEMORY, isolation_level=None, check_same_thread=False)
                sqlite_file.lay_out(held.enter_context(closing(connection)))
                self._commits = Commits(connection)
            else:
                os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
                held.callback(PidLock(f"{path}.lock").release)
                self.is_new = not os.path.exists(path)
                (sqlite_file.create if self.is_new else sqlite_file.check)(path)
                connection = held.enter_context(closing(sqlite_file.connect(path, "rw")))
                _configure(connection, path)
                self._commits = _commits_of(connection, path, logged, held)
            self._connection, self._held = connection, held.pop_all()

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
            if not self._commits.has_uncommitted and (pages := self._pages_to_give_back()):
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
        """Zero while the free ones are few enough to be used again soon."""
        ((free,),) = self.read("PRAGMA freelist_count")
        if not free:
            return 0
        if self.shortage(0):
            return _SPARE_PAGES
        ((pages,),) = self.read("PRAGMA page_count")
        return min(_VACUUM_PAGES, _VACUUM_EFFORT // free + 1) if free > max(_SPARE_PAGES, pages // 8) else 0


def _commits_of(connection: sqlite3.Connection, path: str, logged: bool, held: ExitStack) -> Commits:
    if logged:
        commits = LoggedCommits(connection, held.enter_context(closing(RedoLog(path))))
        held.callback(_wind_up, commits)
        return commits
    if os.path.exists(path + redo.SUFFIX):  # a supervisor's, which crashed
        with closing(RedoLog(path)) as log:
            LoggedCommits(connection, log).settle()
    return Commits(connection)


def _wind_up(commits: Commits) -> None:
    commits.rollback()
    with suppress(StoreError, *FAILURES):  # the log stays, for the next start
        commits.settle()


def _configure(connection: sqlite3.Connection, path: str) -> None:
    _, reserve = space(os.path.dirname(path))
    wal_pages = max(min(_WAL_PAGES, reserve // PAGE // 4), 1)  # a checkpoint must fit in the reserve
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
