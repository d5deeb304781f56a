"""This table says which run holds each unique key of a job."""

from sched_supervisor.store.database import Database, put


class UniqueKeyTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def holder(self, job: str, key: str) -> tuple[int, float] | None:
        query = "SELECT run, until FROM unique_keys WHERE job = ? AND digest = ?"
        rows = self._database.read(query, job, _digest(key))
        return rows[0] if rows else None

    def hold(self, job: str, key: str, run: int, until: float) -> None:
        put(self._database, "unique_keys", {"job": job, "digest": _digest(key)}, {"run": run, "until": until})

    def rename(self, old: str, new: str) -> None:
        """Where both jobs hold a key, the new job's run keeps it."""
        taken = "SELECT digest FROM unique_keys WHERE job = ?"
        sql = f"UPDATE unique_keys SET job = ? WHERE job = ? AND digest NOT IN ({taken})"
        self._database.write(sql, new, old, new)


def _digest(key: str) -> bytes:
    """It is short enough for any index, however long the key."""
    from hashlib import sha256  # It loads OpenSSL, which most supervisors never need.

    return sha256(key.encode()).digest()
