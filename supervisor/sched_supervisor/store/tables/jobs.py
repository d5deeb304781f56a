"""This table has a record of each job."""

from collections.abc import Collection

from msgspec import msgpack

from sched_protocol.jobs import JobSpec
from sched_supervisor.core.model import JobRecord
from sched_supervisor.store.database import Database, replace

_decode_job = msgpack.Decoder(JobRecord).decode


class JobTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[JobRecord]:
        return [_job(*row) for row in self._database.read("SELECT name, record FROM jobs ORDER BY name")]

    def save(self, jobs: Collection[JobRecord]) -> None:
        records = {job.spec.name: msgpack.encode(job) for job in jobs}
        replace(self._database, "jobs", records, ("name", "record"), records.items())

    def remove(self, name: str) -> None:
        self._database.write("DELETE FROM jobs WHERE name = ?", name)


def _job(name: str, record: bytes) -> JobRecord:
    try:
        return _decode_job(record)
    except (ValueError, TypeError):  # the next boot defines it afresh
        return JobRecord(JobSpec(name))
