"""Unique keys and rates."""

from collections.abc import Sequence

from sched_supervisor.store.database import Database, add_rows, put


class TieTables:
    def __init__(self, database: Database) -> None:
        self._database = database

    def rename(self, old: str, new: str) -> None:
        """Where both jobs hold a key, the new job's run keeps it."""
        write = self._database.write
        taken = "SELECT digest FROM unique_keys WHERE job = ?"
        write(f"UPDATE unique_keys SET job = ? WHERE job = ? AND digest NOT IN ({taken})", new, old, new)
        write("UPDATE rate_marks SET job = ? WHERE job = ?", new, old)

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
