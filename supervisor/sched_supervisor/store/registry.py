"""Jobs, pauses, and the receipts that make it safe to resend a request."""

from collections.abc import Collection

from msgspec import msgpack

from sched_protocol.jobs import JobSpec

from ..core.model import Job
from .database import Database, put, replace

_PIECE = 1000
_FRESH_SECONDS = 600.0
_decode_job = msgpack.Decoder(Job).decode


class RegistryTables:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._swept_to = b""
        newest = database.read("SELECT token FROM receipts ORDER BY token DESC LIMIT 1")
        self._newest: bytes = newest[0][0] if newest else b""
        """No stored token is past this. Tokens rise with time, so most need no look-up."""

    def jobs(self) -> list[Job]:
        return [_job(*row) for row in self._database.read("SELECT name, record FROM jobs ORDER BY name")]

    def save_jobs(self, jobs: Collection[Job]) -> None:
        records = {job.spec.name: msgpack.encode(job) for job in jobs}
        replace(self._database, "jobs", records, ("name", "record"), records.items())

    def remove_job(self, name: str) -> None:
        self._database.write("DELETE FROM jobs WHERE name = ?", name)

    def pauses(self) -> set[tuple[str, str]]:
        return set(self._database.read("SELECT scope, name FROM pauses"))

    def set_paused(self, scope: tuple[str, str], paused: bool) -> None:
        if paused:
            put(self._database, "pauses", {"scope": scope[0], "name": scope[1]}, {})
        else:
            self._database.write("DELETE FROM pauses WHERE scope = ? AND name = ?", *scope)

    def receipt(self, token: bytes) -> bytes | None:
        if token > self._newest:
            return None
        rows = self._database.read("SELECT answer FROM receipts WHERE token = ?", token)
        return rows[0][0] if rows else None

    def add_receipt(self, token: bytes, answer: bytes, now: float) -> None:
        self._newest = max(self._newest, token)
        self._database.write(
            "INSERT INTO receipts (token, given_at, answer) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            token,
            now,
            answer,
        )

    def prune_receipts(self, before: float) -> bool:
        """A token starts with its client's time, so the sweep leaps over those that look fresh.

        That spares an index by age. Tokens from a wrong clock are still met, on one side or the other.
        """
        start = self._swept_to
        rows = self._database.read(
            "SELECT token, given_at FROM receipts WHERE token >= ? ORDER BY token LIMIT ?", start, _PIECE
        )
        if any(given_at < before for _, given_at in rows):
            self._database.write(
                "DELETE FROM receipts WHERE token >= ? AND token <= ? AND given_at < ?",
                start,
                rows[-1][0],
                before,
            )
        if len(rows) < _PIECE:
            self._swept_to = b""
            return False
        last, fresh_to = rows[-1][0], _token_at(before + _FRESH_SECONDS)
        looks_fresh = rows[-1][1] >= before and _token_at(before) <= last < fresh_to
        self._swept_to = fresh_to if looks_fresh else last
        return True


def _token_at(time: float) -> bytes:
    return min(max(int(time * 1e9), 0), 2**64 - 1).to_bytes(8)


def _job(name: str, record: bytes) -> Job:
    try:
        return _decode_job(record)
    except (ValueError, TypeError):  # the next boot defines it afresh
        return Job(JobSpec(name))
