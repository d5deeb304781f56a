"""Clients with a postgresql:// address ask through a table. A thread does the waiting for the database."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from time import monotonic

from sched_jobs.net.postgres.questions import BATCH_BYTES, BATCH_ROWS, CHANNEL
from sched_protocol.remote.messages import Call
from sched_protocol.wire import Reply, encode
from sched_supervisor.server.handover import Doorbell, Handover
from sched_supervisor.store import StoreError
from sched_supervisor.store.postgres.keys import KEYS_CHANNEL
from sched_supervisor.store.postgres.questions import Asked, QuestionSession, QuestionTable

from .buffers import SMALL_BYTES
from .remote_calls import NO_ROOM, RemoteCalls
from .services import ListenerServices

_SWEEP_SECONDS = 1.0
"""A sweep also keeps the session from timing out."""
_RECONNECT_SECONDS = 0.25
_JOIN_SECONDS = 1.0
_ID_BYTES = 16
_PEER = "database"

log = logging.getLogger("sched")


class DatabaseListener:
    """It serves for one term. What it leaves unanswered stays in the table, for the next leader."""

    def __init__(self, services: ListenerServices, table: QuestionTable, on_keys: Callable[[], None]) -> None:
        """It calls `on_keys` when the keys may have been changed behind the leader's back."""
        self._on_keys = on_keys
        self._buffers = services.buffers
        self._table = table
        self._calls = RemoteCalls(services, self._send)
        self._handover = Handover(services.reactor)
        self._doorbell = Doorbell()
        self._replies: deque[tuple[bytes, bytes]] = deque()
        self._unsent = 0
        self._wants_more = True
        """The thread takes a batch only once the reactor has dealt with the last."""
        self._is_open = True
        self._thread = threading.Thread(target=self._run, name="sched-questions", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_open = False
        self._doorbell.ring()
        self._calls.abandon(_PEER)
        self._handover.close()
        self._count_unsent(-self._unsent)

    def join(self) -> None:
        """Give the thread a moment to write the last replies. This blocks."""
        self._thread.join(_JOIN_SECONDS)

    def _submit(self, batch: list[Asked]) -> None:
        for key, message, age in batch:
            number = int.from_bytes(key)
            reserved = len(message) if len(message) > SMALL_BYTES else 0
            if reserved and not self._buffers.remote.reserve(reserved):
                self._send(_PEER, number, NO_ROOM)
            elif incoming := self._calls.take(_PEER, Call(number, message), admin=False, reserved=reserved):
                # A long poll may have waited for this leader, and its client's deadline has not moved.
                incoming.until = monotonic() + getattr(incoming.request, "wait", 0) - age
        self._wants_more = True
        self._doorbell.ring()

    def _send(self, _: object, number: int, reply: Reply) -> None:
        message = encode(reply)
        self._count_unsent(len(message))
        self._replies.append((number.to_bytes(_ID_BYTES), message))
        self._doorbell.ring()

    def _count_unsent(self, change: int) -> None:
        self._unsent += change
        self._buffers.unsent += change

    # The rest runs on the thread.

    def _run(self) -> None:
        reported = None
        while self._is_open:
            try:
                with closing(QuestionSession(self._table)) as session:
                    self._serve(session)
            except StoreError as error:
                if not error.transient and str(error) != reported:  # The leader reports an outage itself.
                    log.warning("Clients with a postgresql:// address get no answers. %s", error)
                    reported = str(error)
                self._doorbell.wait(_RECONNECT_SECONDS)

    def _serve(self, session: QuestionSession) -> None:
        self._handover.post(self._on_keys)  # Nobody was listening until now.
        sweep_at = 0.0
        may_have_questions = False
        while self._is_open or self._replies:
            if monotonic() >= sweep_at:
                session.sweep()
                sweep_at = monotonic() + _SWEEP_SECONDS
                may_have_questions = True
            if self._replies:
                self._write_replies(session)
            channels = session.notified()
            if KEYS_CHANNEL in channels:
                self._handover.post(self._on_keys)
            may_have_questions |= CHANNEL in channels
            if may_have_questions and self._wants_more and self._is_open:
                if may_have_questions := bool(batch := session.take()):
                    self._wants_more = False
                    self._handover.post(partial(self._submit, batch))
            elif self._is_open and not self._replies:
                self._doorbell.wait(sweep_at - monotonic(), session.fileno())

    def _write_replies(self, session: QuestionSession) -> None:
        """If they are lost, the next session takes their questions again."""
        batch: dict[bytes, bytes] = {}
        size = 0
        while self._replies and len(batch) < BATCH_ROWS and size < BATCH_BYTES:
            key, message = self._replies.popleft()
            batch[key] = message
            size += len(message)
        try:
            session.reply(batch)
        finally:
            self._handover.post(partial(self._count_unsent, -size))
