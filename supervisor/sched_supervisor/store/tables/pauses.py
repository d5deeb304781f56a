"""This table lists the jobs and queues that are paused."""

from sched_supervisor.store.database import Database, put


class PauseTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> set[tuple[str, str]]:
        return set(self._database.read("SELECT scope, name FROM pauses"))

    def save(self, scope: tuple[str, str], paused: bool) -> None:
        if paused:
            put(self._database, "pauses", {"scope": scope[0], "name": scope[1]}, {})
        else:
            self._database.write("DELETE FROM pauses WHERE scope = ? AND name = ?", *scope)
