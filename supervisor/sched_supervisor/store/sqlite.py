"""The SQLite database: one connection does all the writing and checkpointing."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec

from sched_protocol.limits import MIB
from sched_protocol.requests import Enqueue

from . import sqlite_file
from .database import Columns, Fields, Row
from .location import MEMORY
from .lock import PidLock
from .sqlite_file import failure, reporting

_RESERVE = 64 * MIB
_AMPLE = 32 * _RESERVE
_PAGE = 4096
_LOG_PAGES = 1000
_VACUUM_PAGES = 1000
_VACUUM_EFFORT = 5_000_000
"""Pages to give back, times pages that are free: SQLite searches the free list for each. About 10 ms."""
_SPARE_PAGES = 256
_STATEMENT_ROWS = 256


class Sqlite:
    shared = False
    inbox_fd = None

    def __init__(self, path: str) -> None:
        self.label = path
        self._folder = None if path == MEMORY else os.path.dirname(path)
        self._untidy = True
        self._ample = 0
        """Bytes that may be taken without asking the disk again, until the next `tidy`."""
        with reporting(path), ExitStack() as held:
            if self._folder is None:
                self.is_new = True
                self._connection = sqlite3.connect(MEMORY, isolation_level=None, check_same_thread=False)
                held.callback(self._connection.close)
                sqlite_file.lay_out(self._connection)
            else:
                os.makedirs(self._folder, mode=0o700, exist_ok=True)
                held.callback(PidLock(f"{path}.lock").release)
                self.is_new = not os.path.exists(path)
                (sqlite_file.create if self.is_new else sqlite_file.check)(path)
                self._connection = sqlite_file.connect(path, "rw")
                held.callback(self._connection.close)
                self._configure(_space(self._folder)[1])
            self._cursor = self._connection.cursor()
            self._held = held.pop_all()

    def expect_writes(self) -> None:
        if not self._connection.in_transaction:
            self.read("BEGIN IMMEDIATE")

    def read(self, sql: str, *values: Any) -> list[Row]:
        try:
            return self._cursor.execute(*_bind(sql, values)).fetchall()
        except sqlite3.Error as error:
            raise failure(self.label, error) from error

    def write(self, sql: str, *values: Any) -> None:
        self._write(*_bind(sql, values))

    def insert(self, table: str, same: Fields, each: Columns) -> None:
        for rows, values in _pieces(list(each.values())):
            self._write(_insertion(table, tuple(same), tuple(each), rows), [*same.values(), *values])

    def update(self, table: str, keys: Columns, same: Fields, each: Columns) -> None:
        for rows, values in _pieces([*keys.values(), *each.values()]):
            sql = _alteration(table, tuple(keys), tuple(same), tuple(each), rows)
            self._write(sql, [*same.values(), *values])

    def commit(self) -> None:
        if self._connection.in_transaction:
            self.read("COMMIT")
            self._untidy = True

    def rollback(self) -> None:
        with suppress(sqlite3.Error):
            self._connection.rollback()

    def recover(self) -> None:
        # On a full disk, a log that has been folded in can be written over without growing.
        with suppress(sqlite3.Error):
            self._cursor.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def close(self) -> None:
        self._held.close()

    def keep_alive(self) -> None:
        """The lock needs no renewal."""

    def tidy(self) -> None:
        """Give some free pages back to the disk, unless they are few enough to be used again soon."""
        self._ample = 0
        if not self._untidy or self._connection.in_transaction:
            return
        ((free,),), ((pages,),) = self.read("PRAGMA freelist_count"), self.read("PRAGMA page_count")
        is_short = self.shortage(0)
        self._untidy = free > (0 if is_short else max(_SPARE_PAGES, pages // 8))
        if self._untidy:
            with reporting(self.label):
                piece = _SPARE_PAGES if is_short else min(_VACUUM_PAGES, _VACUUM_EFFORT // free + 1)
                self._connection.executescript(f"PRAGMA incremental_vacuum({piece}); PRAGMA wal_checkpoint")

    def shortage(self, incoming: int) -> str | None:
        needed = 2 * incoming  # written to the log, and then to the file
        self._ample -= needed + _PAGE
        if self._folder is None or self._ample > 0:
            return None
        try:
            free, reserve = _space(self._folder)
        except OSError as error:
            return str(failure(self.label, error))
        self._ample = free - needed - _AMPLE
        if free - needed >= reserve:
            return None
        return (
            f"The disk of {self.label} is too full for new work: {free / MIB:,.1f} MiB of space is free,"
            f" and {reserve / MIB:,.1f} MiB is kept for finishing and pruning runs."
        )

    def check_key(self, *names: str) -> None:
        """Any length will do."""

    def take_inbox(self) -> list[tuple[bytes, Enqueue]]:
        return []

    def _configure(self, reserve: int) -> None:
        log_pages = max(min(_LOG_PAGES, reserve // _PAGE // 4), 1)  # a checkpoint must fit in the reserve
        self._connection.executescript(
            f"""PRAGMA synchronous = FULL;
            PRAGMA fullfsync = ON;
            PRAGMA journal_mode = WAL;
            PRAGMA wal_autocheckpoint = {log_pages};
            PRAGMA journal_size_limit = {2 * log_pages * _PAGE};
            PRAGMA cache_size = -8192;
            PRAGMA temp_store = MEMORY;
            PRAGMA secure_delete = FAST"""
        )

    def _write(self, sql: str, values: Sequence[Any]) -> None:
        self.expect_writes()
        try:
            self._cursor.execute(sql, values)
        except sqlite3.Error as error:
            raise failure(self.label, error) from error


def _space(folder: str) -> tuple[int, int]:
    """The bytes that are free, and those to keep free."""
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize, min(_RESERVE, disk.f_blocks * disk.f_frsize // 10)


def _bind(sql: str, values: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    sql, collections = _translate(sql)
    if collections:
        values = list(values)
        for place in collections:
            values[place] = msgspec.json.encode(list(values[place])).decode()
    return sql, values


@lru_cache(maxsize=512)
def _translate(sql: str) -> tuple[str, list[int]]:
    collections = [place for place, before in enumerate(sql.split("?")[:-1]) if before.endswith(" IN ")]
    return sql.replace(" IN ?", " IN (SELECT value FROM json_each(?))"), collections


def _pieces(columns: Sequence[Sequence[Any]]) -> list[tuple[int, list[Any]]]:
    """The number of rows and the values for each statement. Powers of two keep the statements few."""
    left = len(columns[0]) if columns else 1
    if left == 1:
        return [(1, [column[0] for column in columns])]
    values, width, start = list(chain.from_iterable(zip(*columns, strict=True))), len(columns), 0
    pieces = []
    while left:
        rows = min(_STATEMENT_ROWS, 1 << (left.bit_length() - 1))
        pieces.append((rows, values[start : start + rows * width]))
        start, left = start + rows * width, left - rows
    return pieces


@lru_cache(maxsize=256)
def _insertion(table: str, same: tuple[str, ...], each: tuple[str, ...], rows: int) -> str:
    # OR FAIL spares SQLite a journal for the statement: any failure voids the whole transaction anyway.
    head = f"INSERT OR FAIL INTO {table} ({', '.join(same + each)})"
    if rows == 1:
        return f"{head} {_values(len(same + each), 1)}"
    return f"{head} SELECT {'?, ' * len(same)}* FROM ({_values(len(each), rows)})"


@lru_cache(maxsize=256)
def _alteration(
    table: str, keys: tuple[str, ...], same: tuple[str, ...], each: tuple[str, ...], rows: int
) -> str:
    column = {name: f"column{place}" for place, name in enumerate(keys + each, 1)}
    changes = [f"{name} = ?" for name in same] + [f"{name} = {column[name]}" for name in each]
    matches = " AND ".join(f"{name} = {column[name]}" for name in keys)
    given = _values(len(column), rows)
    return f"UPDATE OR FAIL {table} SET {', '.join(changes)} FROM ({given}) WHERE {matches}"


def _values(width: int, rows: int) -> str:
    return "VALUES " + ", ".join([f"({', '.join('?' * width)})"] * rows)
