"""This table holds the streaks that go on."""

from collections.abc import Collection

from sched_supervisor.core.model import Streak, StreakKey
from sched_supervisor.store.database import Database, Row, add_rows

_KEY = ("job", "kind", "schedule", "is_enqueued")
_COLUMNS = (*_KEY, "since", "count", "run", "cause")


class StreakTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Streak]:
        rows = self._database.read(f"SELECT {', '.join(_COLUMNS)} FROM streaks ORDER BY since, job, schedule")
        return [
            Streak(job, kind, None if enqueued else name, *rest) for job, kind, name, enqueued, *rest in rows
        ]

    def replace(self, keys: Collection[StreakKey], streaks: Collection[Streak]) -> None:
        columns = map(list, zip(*map(_stored_key, keys), strict=True))
        self._database.delete("streaks", dict(zip(_KEY, columns, strict=True)))
        rows = [(*_stored_key(each.key), each.since, each.count, each.run, each.cause) for each in streaks]
        add_rows(self._database, "streaks", _COLUMNS, rows)


def _stored_key(key: StreakKey) -> Row:
    """A primary key cannot hold a NULL."""
    job, kind, schedule = key
    return job, kind, schedule or "", schedule is None
