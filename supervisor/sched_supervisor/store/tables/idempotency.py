"""The answers to recent requests, which make it safe to send one again."""

from sched_supervisor.store.database import Database

_CHUNK = 1000


class IdempotencyTable:
    """An idempotency record's `given_at` is on the idempotency record clock, which only `age` moves."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._swept_to = b""
        self.load()

    def load(self) -> None:
        ((self._clock, newest),) = self._database.read(
            "SELECT idempotency_clock,"
            " (SELECT request_id FROM idempotency ORDER BY request_id DESC LIMIT 1) FROM meta"
        )
        self._newest: bytes = newest or b""
        """No stored request id is past this. Request ids rise with time, so most need no look-up."""

    def get(self, request_id: bytes) -> bytes | None:
        if request_id > self._newest:
            return None
        rows = self._database.read("SELECT answer FROM idempotency WHERE request_id = ?", request_id)
        return rows[0][0] if rows else None

    def add(self, request_id: bytes, answer: bytes) -> None:
        self._newest = max(self._newest, request_id)
        self._database.write(
            "INSERT INTO idempotency (request_id, given_at, answer) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            request_id,
            self._clock,
            answer,
        )

    def age(self, seconds: float) -> None:
        """An idle store has no idempotency records, and is spared the write."""
        if self._database.read("SELECT 1 FROM idempotency ORDER BY request_id DESC LIMIT 1"):
            self._clock += seconds
            self._database.write("UPDATE meta SET idempotency_clock = ?", self._clock)

    def prune(self, older_than: float, wall: float) -> bool:
        """A request id starts with its client's time, so the sweep leaps over those that look fresh.

        That spares an index by age. Request ids from a wrong clock are still met, on one side or the other.
        """
        start = self._swept_to
        before = self._clock - older_than
        rows = self._database.read(
            "SELECT request_id, given_at FROM idempotency WHERE request_id >= ? ORDER BY request_id LIMIT ?",
            start,
            _CHUNK,
        )
        if any(given_at < before for _, given_at in rows):
            self._database.write(
                "DELETE FROM idempotency WHERE request_id >= ? AND request_id <= ? AND given_at < ?",
                start,
                rows[-1][0],
                before,
            )
        if len(rows) < _CHUNK:
            self._swept_to = b""
            return False
        last, given_at = rows[-1]
        fresh_from = _request_id_at(wall - older_than)
        fresh_to = _request_id_at(wall + older_than)
        self._swept_to = fresh_to if given_at >= before and fresh_from <= last < fresh_to else last
        return True


def _request_id_at(time: float) -> bytes:
    return min(max(int(time * 1e9), 0), 2**64 - 1).to_bytes(8)
