"""The leader takes clients' questions from their table and writes its replies, on a connection of its own."""

import os
from typing import NamedTuple

from sched_jobs.net.postgres.questions import BATCH_ROWS, CHANNEL, TABLE, fitting

from .address import Address
from .keys import KEYS_CHANNEL
from .session import Session, closing_on_failure, open_session

# A row that is locked is being deleted by its client. Waiting for that could end in a deadlock.
_UNTAKEN = f"""SELECT id, length(request) AS size FROM {TABLE}
    WHERE reply IS NULL AND taker IS DISTINCT FROM $1 AND expires_at > now()
    AND EXISTS (SELECT FROM leader WHERE epoch = $2) ORDER BY id LIMIT {BATCH_ROWS} FOR UPDATE SKIP LOCKED"""
_TAKE = f"""UPDATE {TABLE} SET taker = $1 WHERE id = ANY(ARRAY({fitting(_UNTAKEN)}))
    RETURNING id, request, extract(epoch FROM now() - asked_at)::float8"""
_REPLY = f"""UPDATE {TABLE} SET request = '', reply = ($2::bytea[])[array_position($1::bytea[], id)]
    WHERE id = ANY(ARRAY(SELECT id FROM {TABLE} WHERE id = ANY($1) FOR UPDATE SKIP LOCKED))"""
_SWEEP = f"""DELETE FROM {TABLE} WHERE id = ANY(ARRAY(
    SELECT id FROM {TABLE} WHERE expires_at < now() LIMIT {10 * BATCH_ROWS} FOR UPDATE SKIP LOCKED))"""


class Asked(NamedTuple):
    id: bytes
    request: bytes
    age: float


class QuestionTable(NamedTuple):
    address: Address
    epoch: int
    """Nothing is taken once another supervisor leads."""


class QuestionSession:
    """It takes each question once, even one that an earlier session left unanswered. Raises StoreError."""

    def __init__(self, table: QuestionTable) -> None:
        self._epoch = table.epoch
        self._taker = os.urandom(8)
        self._session: Session = open_session(table.address)
        with closing_on_failure(self._session):
            self._session.run_together(f"LISTEN {channel}" for channel in (CHANNEL, KEYS_CHANNEL))

    def fileno(self) -> int:
        """It becomes readable when a client asks, or `sched keys` has changed the keys."""
        return self._session.fileno()

    def notified(self) -> set[str]:
        return self._session.notified()

    def take(self) -> list[Asked]:
        return sorted(map(Asked._make, self._session.run(_TAKE, self._taker, self._epoch)))

    def reply(self, replies: dict[bytes, bytes]) -> None:
        self._session.run(_REPLY, replies, replies.values())

    def sweep(self) -> None:
        """Remove what no client waits for any more."""
        self._session.run(_SWEEP)

    def close(self) -> None:
        self._session.close()
