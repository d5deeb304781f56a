"""How a SQLite store commits: through its redo log where that will do, and otherwise in SQLite itself."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .database import Row
from .redo import RedoLog, Statement

_UNFOLDED_ROWS = 1000
"""Bounds the time that a fold or a replay takes, as a short statement can change many rows."""


class Commits:
    """Every statement passes through here, so none sees a database that lacks what the log holds."""

    def __init__(self, connection: sqlite3.Connection, log: RedoLog | None) -> None:
        self._connection, self._cursor, self._log = connection, connection.cursor(), log
        self._turn: list[Statement] = []
        self._fold_is_due = False
        self._fold_at = 0
        """The connection's count of changed rows, from which on a commit must fold.

        After a start or a failure, the first one must. Until then one of SQLite's commits may be half on
        disk, and nobody can tell which epoch a power cut would leave.
        """

    def read(self, sql: str, values: Sequence[Any]) -> list[Row]:
        if not self._connection.in_transaction:
            self._begin()
        return self._cursor.execute(sql, values).fetchall()

    def write(self, sql: str, values: Sequence[Any]) -> None:
        if not self._connection.in_transaction:
            self._begin()
        self._cursor.execute(sql, values)
        self._turn.append((sql, values))

    def commit(self) -> None:
        turn, self._turn = self._turn, []
        if self._fold_is_due or (turn and not self._append(turn)):
            self._fold()

    def rollback(self) -> None:
        """This undoes the commits in the log too, until the next statement replays them."""
        self._turn, self._fold_is_due, self._fold_at = [], False, 0
        with suppress(sqlite3.Error):
            self._connection.rollback()

    def fold_with_this_turn(self) -> None:
        """Let other programs that open the file see all that is committed, without a second sync."""
        self._fold_is_due = self._has_unfolded()

    def settle(self) -> None:
        """Between turns: leave nothing in the log, and no transaction open."""
        if self._has_unfolded():
            self._fold()
        self._connection.rollback()

    def _append(self, turn: list[Statement]) -> bool:
        return (
            self._log is not None
            and self._connection.total_changes < self._fold_at
            and self._log.append(turn)
        )

    def _has_unfolded(self) -> bool:
        if not self._connection.in_transaction:
            self._begin()
        return self._log is not None and self._log.length > 0

    def _begin(self) -> None:
        self._connection.execute("BEGIN")
        if self._log:
            try:
                self._log.replay(self._connection)
            except BaseException:
                self.rollback()
                raise

    def _fold(self) -> None:
        if self._log:
            self._log.fold(self._connection)
        else:
            self._connection.commit()
        self._fold_is_due, self._fold_at = False, self._connection.total_changes + _UNFOLDED_ROWS
