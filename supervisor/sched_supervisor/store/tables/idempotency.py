"""The answers to recent requests, which make it safe to send one again."""

from sched_supervisor.store.database import Database

_PIECE = 1000


class ReceiptTable:
    """A receipt's `given_at` is on the receipt clock, which only `age` moves."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._swept_to = b""
        self.load()

    def load(self) -> None:
        ((self._clock, newest),) = self._database.read(
            "SELECT receipt_clock, (SELECT token FROM receipts ORDER BY token DESC LIMIT 1) FROM meta"
        )
        self._newest: bytes = newest or b""
        """No stored token is past this. Tokens rise with time, so most need no look-up."""

    def get(self, token: bytes) -> bytes | None:
        if token > self._newest:
            return None
        rows = self._database.read("SELECT answer FROM receipts WHERE token = ?", token)
        return rows[0][0] if rows else None

    def add(self, token: bytes, answer: bytes) -> None:
        self._newest = max(self._newest, token)
        self._database.write(
            "INSERT INTO receipts (token, given_at, answer) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            token,
            self._clock,
            answer,
        )

    def age(self, seconds: float) -> None:
        """An idle store has no receipts, and is spared the write."""
        if self._database.read("SELECT 1 FROM receipts ORDER BY token DESC LIMIT 1"):
            self._clock += seconds
            self._database.write("UPDATE meta SET receipt_clock = ?", self._clock)

    def prune(self, older_than: float, wall: float) -> bool:
        """A token starts with its client's time, so the sweep leaps over those that look fresh.

        That spares an index by age. Tokens from a wrong clock are still met, on one side or the other.
        """
        start, before = self._swept_to, self._clock - older_than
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
        last, given_at = rows[-1]
        fresh_from, fresh_to = _token_at(wall - older_than), _token_at(wall + older_than)
        self._swept_to = fresh_to if given_at >= before and fresh_from <= last < fresh_to else last
        return True


def _token_at(time: float) -> bytes:
    return min(max(int(time * 1e9), 0), 2**64 - 1).to_bytes(8)
