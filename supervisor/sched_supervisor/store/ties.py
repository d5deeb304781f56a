"""Dependencies, unique keys and rates."""

from collections.abc import Collection, Sequence

from .database import Database, add_rows, put
from .schema import NEEDED, NEEDER

UNMET = "(SELECT stage FROM runs AS parents WHERE parents.id = needs.parent) <> 'succeeded'"
"""A need can outlive its parent's success, if no run was waiting at the time."""


class TieTables:
    def __init__(self, database: Database) -> None:
        self._database = database

    def need(self, runs: Sequence[int], parents: Collection[int]) -> None:
        distinct = sorted(set(parents))
        if runs and distinct:
            pairs = {"parent": [parent for parent in distinct for _ in runs], "run": [*runs] * len(distinct)}
            self._database.insert("needs", {}, pairs)

    def satisfy(self, parents: Collection[int]) -> None:
        self._database.write("DELETE FROM needs WHERE parent IN ?", parents)

    def dependents(self, parents: Collection[int]) -> dict[int, int]:
        rows = self._database.read("SELECT run, parent FROM needs WHERE parent IN ?", parents)
        return dict(sorted(rows))

    def parents(self, runs: Collection[int]) -> set[int]:
        rows = self._database.read(f"SELECT parent FROM needs WHERE {NEEDER} IN ? ORDER BY {NEEDER}", runs)
        return {parent for (parent,) in rows}

    def blocked(self, runs: Collection[int]) -> set[int]:
        unmet = f"SELECT parent FROM needs WHERE {NEEDER} = runs.id + 0 AND {UNMET} ORDER BY {NEEDED} LIMIT 1"
        rows = self._database.read(f"SELECT id FROM runs WHERE id IN ? AND ({unmet}) IS NOT NULL", runs)
        return {run for (run,) in rows}

    def key_holder(self, job: str, key: str) -> tuple[int, float] | None:
        rows = self._database.read(
            "SELECT run, until FROM unique_keys WHERE job = ? AND digest = ?", job, _digest(key)
        )
        return rows[0] if rows else None

    def hold_key(self, job: str, key: str, run: int, until: float) -> None:
        put(self._database, "unique_keys", {"job": job, "digest": _digest(key)}, {"run": run, "until": until})

    def rate_marks(self, now: float) -> list[tuple[str, str, float]]:
        return self._database.read(
            "SELECT job, limit_key, until FROM rate_marks WHERE until > ? ORDER BY until", now
        )

    def mark_rates(self, marks: Sequence[tuple[str, str, float]], now: float) -> None:
        self._database.write("DELETE FROM rate_marks WHERE until <= ?", now)
        add_rows(self._database, "rate_marks", ("job", "limit_key", "until"), marks)


def _digest(key: str) -> bytes:
    """Short enough for any index, however long the key."""
    from hashlib import sha256  # it loads OpenSSL, which most supervisors never need

    return sha256(key.encode()).digest()
