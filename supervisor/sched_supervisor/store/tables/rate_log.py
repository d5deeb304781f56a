"""This table has a row for each start that still counts against a rate."""

from collections.abc import Sequence

from sched_supervisor.store.database import Database, add_rows


class RateLogTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def starts(self, now: float) -> list[tuple[str, str, float]]:
        query = "SELECT job, limit_key, until FROM rate_marks WHERE until > ? ORDER BY until"
        return self._database.read(query, now)

    def add(self, starts: Sequence[tuple[str, str, float]], now: float) -> None:
        self._database.write("DELETE FROM rate_marks WHERE until <= ?", now)
        add_rows(self._database, "rate_marks", ("job", "limit_key", "until"), starts)

    def rename(self, old: str, new: str) -> None:
        self._database.write("UPDATE rate_marks SET job = ? WHERE job = ?", new, old)
