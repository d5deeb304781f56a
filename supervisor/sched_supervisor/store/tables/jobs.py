"""These tables hold a record of each job, and what is paused."""

from collections.abc import Collection
from itertools import starmap

from msgspec import msgpack

from sched_protocol.jobs import JobSpec
from sched_supervisor.core.model import JobRecord, Scope
from sched_supervisor.store.database import Database, add_rows, put

_decode_job = msgpack.Decoder(JobRecord).decode


class JobTables:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[JobRecord]:
        return [_job(*row) for row in self._database.read("SELECT name, record FROM jobs ORDER BY name")]

    def save(self, jobs: Collection[JobRecord]) -> None:
        records = {job.spec.name: msgpack.encode(job) for job in jobs}
        self._database.write("DELETE FROM jobs WHERE name IN ?", records)
        add_rows(self._database, "jobs", ("name", "record"), records.items())

    def remove(self, name: str) -> None:
        self._database.write("DELETE FROM jobs WHERE name = ?", name)

    def pauses(self) -> set[Scope]:
        return set(starmap(Scope, self._database.read("SELECT scope, name FROM pauses")))

    def set_paused(self, scope: Scope, paused: bool) -> None:
        if paused:
            put(self._database, "pauses", {"scope": scope.kind, "name": scope.name}, {})
        else:
            self._database.write("DELETE FROM pauses WHERE scope = ? AND name = ?", scope.kind, scope.name)


def _job(name: str, record: bytes) -> JobRecord:
    try:
        return _decode_job(record)
    except (ValueError, TypeError):  # The next boot defines it afresh.
        return JobRecord(JobSpec(name))
