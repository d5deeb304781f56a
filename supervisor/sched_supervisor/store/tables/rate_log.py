"""This table has a row for each start that still counts against a rate."""

from collections.abc import Sequence

from sched_supervisor.core.model import Gate
from sched_supervisor.store.database import Database, add_rows


class RateLogTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def starts(self, now: float) -> list[tuple[Gate, float]]:
        query = "SELECT kind, job, limit_key, until FROM rate_marks WHERE until > ? ORDER BY until"
        return [(Gate(kind, name, key), until) for kind, name, key, until in self._database.read(query, now)]

    def add(self, starts: Sequence[tuple[Gate, float]], now: float) -> None:
        self._database.write("DELETE FROM rate_marks WHERE until <= ?", now)
        rows = [(gate.kind, gate.name, gate.key, until) for gate, until in starts]
        add_rows(self._database, "rate_marks", ("kind", "job", "limit_key", "until"), rows)

    def rename(self, old: str, new: str) -> None:
        self._database.write("UPDATE rate_marks SET job = ? WHERE kind = 'job' AND job = ?", new, old)
