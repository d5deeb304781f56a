"""This table has the unique key of each run that was given one. The newest run with a key holds it."""

from collections.abc import Collection

from sched_supervisor.core.model import UniqueKey
from sched_supervisor.store.database import Database, put
from sched_supervisor.store.schema import RUN_KEY

_KEY = "SELECT run, until, name, slack, called_at FROM unique_keys"
_IS_SUPERSEDED = """slack IS NOT NULL AND (SELECT limit_key FROM runs WHERE id = old.run) = (
    SELECT limit_key FROM runs WHERE id = (
        SELECT run FROM unique_keys WHERE job = old.job AND digest = old.digest AND run > old.run
        ORDER BY run DESC LIMIT 1))"""


class UniqueKeyTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def holder(self, job: str, key: str) -> UniqueKey | None:
        query = f"{_KEY} WHERE job = ? AND digest = ? ORDER BY run DESC LIMIT 1"
        rows = self._database.read(query, job, _digest(key))
        return UniqueKey(*rows[0]) if rows else None

    def holders(self, job: str, keys: Collection[str]) -> dict[str, UniqueKey]:
        if not self._database.shared:  # SQLite takes no collection of bytes, but its reads cost little.
            return {key: held for key in keys if (held := self.holder(job, key))}
        newest = f"{_KEY} WHERE job = ? AND digest = given.digest ORDER BY run DESC LIMIT 1"
        given = "unnest(?::bytea[]) WITH ORDINALITY AS given (digest, place)"
        listed = [*keys]
        query = f"SELECT place, held.* FROM {given}, LATERAL ({newest}) AS held"
        rows = self._database.read(query, [*map(_digest, listed)], job)
        return {listed[place - 1]: UniqueKey(*row) for place, *row in rows}

    def of_runs(self, runs: Collection[int]) -> list[UniqueKey]:
        rows = self._database.read(f"{_KEY} WHERE {RUN_KEY} IN ?", runs) if runs else []
        return sorted(UniqueKey(*row) for row in rows)

    def superseded(self, runs: Collection[int]) -> set[int]:
        query = f"SELECT run FROM unique_keys AS old WHERE {RUN_KEY} IN ? AND {_IS_SUPERSEDED}"
        return {run for (run,) in self._database.read(query, runs)} if runs else set()

    def hold(self, job: str, key: UniqueKey) -> None:
        assert key.name is not None
        fields = key._asdict()
        place = {"job": job, "digest": _digest(key.name), "run": fields.pop("run")}
        put(self._database, "unique_keys", place, fields)

    def rename(self, old: str, new: str) -> None:
        self._database.write("UPDATE unique_keys SET job = ? WHERE job = ?", new, old)


def _digest(key: str) -> bytes:
    """It is short enough for any index, however long the key."""
    from hashlib import sha256  # It loads OpenSSL, which most supervisors never need.

    return sha256(key.encode()).digest()
