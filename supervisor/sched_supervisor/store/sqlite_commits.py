"""How a SQLite store commits: in SQLite itself, or through its redo log where that will do."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .database import Row
from .redo import RedoLog, Statement

_UNFOLDED_ROWS = 1000
"""Bounds the time that a fold or a replay takes, as a short statement can change many rows."""


class Commits:
    """Each is SQLite's own."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._cursor = connection, connection.cursor()

    @property
    def has_uncommitted(self) -> bool:
        return self._connection.in_transaction

    def read(self, sql: str, values: Sequence[Any]) -> list[Row]:
        return self._cursor.execute(sql, values).fetchall()

    def write(self, sql: str, values: Sequence[Any]) -> None:
        if not self._connection.in_transaction:
            self._connection.execute("BEGIN IMMEDIATE")
        self._cursor.execute(sql, values)

    def commit(self) -> None:
        self._connection.commit()

    def rollback(self) -> None:
        with suppress(sqlite3.Error):
            self._connection.rollback()

    def fold_with_this_turn(self) -> None:
        """Let other programs that open the file see all that is committed, without a second sync."""

    def settle(self) -> None:
        """With nothing uncommitted: leave all the commits with SQLite, and no transaction open."""


class LoggedCommits(Commits):
    """Every statement passes through here, so none sees a database that lacks what the log holds."""

    def __init__(self, connection: sqlite3.Connection, log: RedoLog) -> None:
        super().__init__(connection)
        self._log = log
        self._turn: list[Statement] = []
        self._fold_is_due = False
        self._changes_at_fold = 0
        self._is_epoch_sure = False
        """Not after a start or a failure, until a fold: one of SQLite's commits may be half on disk."""

    @property
    def has_uncommitted(self) -> bool:
        return bool(self._turn)

    def read(self, sql: str, values: Sequence[Any]) -> list[Row]:
        self._catch_up()
        return self._cursor.execute(sql, values).fetchall()

    def write(self, sql: str, values: Sequence[Any]) -> None:
        self._catch_up()
        self._cursor.execute(sql, values)
        self._turn.append((sql, values))

    def commit(self) -> None:
        if self._fold_is_due or (self._turn and not self._append()):
            self._fold()
        self._turn = []

    def rollback(self) -> None:
        """This undoes the commits in the log too, until the next statement replays them."""
        self._turn, self._fold_is_due, self._is_epoch_sure = [], False, False
        super().rollback()

    def fold_with_this_turn(self) -> None:
        self._catch_up()
        self._fold_is_due = self._log.length > 0

    def settle(self) -> None:
        self._catch_up()
        if self._log.length:
            self._fold()
        super().rollback()

    def _catch_up(self) -> None:
        if not self._connection.in_transaction:
            try:
                self._log.replay(self._connection)
            except BaseException:
                self.rollback()
                raise

    def _append(self) -> bool:
        unfolded = self._connection.total_changes - self._changes_at_fold
        return self._is_epoch_sure and unfolded < _UNFOLDED_ROWS and self._log.append(self._turn)

    def _fold(self) -> None:
        self._log.fold(self._connection)
        self._fold_is_due, self._is_epoch_sure = False, True
        self._changes_at_fold = self._connection.total_changes
