"""One thread carries all of a process's messages to the database, in batches, over one connection.

A pooler rules out LISTEN, so the thread looks for replies: at once for a new question, and less often as it
ages.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from time import monotonic, sleep
from typing import TypeVar

from sched_jobs.net.retry import NoReply
from sched_protocol.wire import new_request_id

from .questions import BATCH_BYTES, BATCH_ROWS, CHANNEL, TABLE, fitting
from .server import Server
from .session import ClientSession

_SHORTEST_PAUSE = 0.001
_LONGEST_PAUSE = 0.05
_IDLE_SECONDS = 60.0
"""The connection is closed after this long without use."""
_SILENT = "the database did not reply"

_ASK = f"""WITH asked AS (INSERT INTO {TABLE} (id, request, expires_at)
        SELECT id, request, now() + seconds * interval '1 s'
        FROM unnest($1::bytea[], $2::bytea[], $3::float8[]) AS given (id, request, seconds))
    SELECT pg_notify('{CHANNEL}', '')"""
_ANSWERED = f"SELECT id, length(reply) AS size FROM {TABLE} WHERE id = ANY($1) AND reply IS NOT NULL"
_COLLECT = f"""WITH collected AS (DELETE FROM {TABLE} WHERE id IN ({fitting(_ANSWERED)}) RETURNING id, reply)
    SELECT id, taker IS NOT NULL, asked.reply IS NOT NULL, collected.reply
    FROM {TABLE} AS asked LEFT JOIN collected USING (id) WHERE id = ANY($1)"""
_DROP = f"DELETE FROM {TABLE} WHERE id = ANY($1)"
_SWEEP = f"DELETE FROM {TABLE} WHERE expires_at < now()"


@dataclass(eq=False)
class Errand:
    finish: Callable[[bytes | Exception], None]
    """The carrier's thread calls it once at most, with the reply, NoReply or Forbidden."""
    message: bytes

    def __post_init__(self) -> None:
        self.is_withdrawn = False
        self.hold_up = _SILENT
        """This is why it has not finished, once it was sent."""


@dataclass(eq=False)
class Put(Errand):
    """The message is for the inbox. The reply is empty."""

    request_id: bytes


@dataclass(eq=False)
class Question(Errand):
    deadline: float
    """No leader takes it after this monotonic time."""


_E = TypeVar("_E", bound=Errand)


class Carrier(threading.Thread):
    """An errand that has yet to be sent belongs to whoever pops it, which is atomic."""

    def __init__(self, server: Server) -> None:
        super().__init__(name="sched-link", daemon=True)
        self.session = ClientSession(server)
        # It is released for news. An Event is not safe in a signal handler, and SimpleQueue.get() waits for
        # ever in Python 3.11 and 3.12 if its timeout passes as it begins.
        self._news = threading.Lock()
        self._unsent: dict[Errand, bool] = {}
        self._putting: list[Put] = []
        self._asked: dict[bytes, Question] = {}
        self._asked_at = self._look_at = -inf
        self._has_swept = False
        self.hold_up = _SILENT
        """This is why errands are not being sent."""

    def submit(self, errand: Errand) -> None:
        self._unsent[errand] = True
        with suppress(RuntimeError):  # There is news already.
            self._news.release()

    def withdraw(self, errand: Errand) -> bool:
        """Returns whether it may have been sent."""
        errand.is_withdrawn = True
        return not self._unsent.pop(errand, False)

    def run(self) -> None:
        while True:
            self._attempt(self._put, Put)
            self._attempt(self._ask, Question)
            self._wait()

    def _wait(self) -> None:
        is_idle = not (self._unsent or self._asked)
        timeout = _IDLE_SECONDS if is_idle else 0 if self._unsent else max(self._look_at - monotonic(), 0)
        if not self._news.acquire(timeout=timeout) and is_idle:
            self.session.close()

    def _attempt(self, step: Callable[[], None], kind: type[Errand]) -> None:
        """A role may be allowed one kind of errand and not the other, so they fail apart."""
        try:
            step()
        except Exception as error:
            self.hold_up = str(self.session.failure(error, sent=False))
            sent: list[Errand] = [*(self._putting if kind is Put else self._asked.values())]
            (self._putting if kind is Put else self._asked).clear()
            unsent = [each for each in list(self._unsent) if type(each) is kind and self._claim(each)]
            for errands, was_sent in (sent, True), (unsent, False):
                for errand in errands:
                    errand.finish(self.session.failure(error, was_sent))
            sleep(_LONGEST_PAUSE)  # Each of many callers tries again, and they should not cost a login each.

    def _put(self) -> None:
        if not self._has_unsent(Put):
            return
        self._connect()
        self._putting = self._take(Put)
        self.session.put([(put.request_id, put.message) for put in self._putting])
        while self._putting:
            self._putting.pop().finish(b"")

    def _ask(self) -> None:
        if self._has_unsent(Question):
            self._connect()
            if not self._has_swept:  # With no leader, nobody else removes what killed clients have left.
                self.session.commit((_SWEEP, ()))
                self._has_swept = True
            self._send({new_request_id(): question for question in self._take(Question)})
        if self._asked and monotonic() >= self._look_at:
            self._collect()

    def _send(self, questions: dict[bytes, Question]) -> None:
        look_at = self._look_at if self._asked else inf
        self._asked |= questions
        messages = [question.message for question in questions.values()]
        seconds = [question.deadline - monotonic() for question in questions.values()]
        if questions:
            self.session.commit((_ASK, (questions, messages, seconds)))
            self._asked_at = monotonic()
            self._look_at = min(look_at, self._asked_at + _SHORTEST_PAUSE)

    def _collect(self) -> None:
        self._connect()
        began = monotonic()
        withdrawn = [key for key, question in self._asked.items() if question.is_withdrawn]
        rows = self.session.commit(*[(_DROP, (withdrawn,))] * bool(withdrawn), (_COLLECT, (self._asked,)))
        # A crash of the server empties the table.
        for lost in self._asked.keys() - {key for key, *_ in rows}:
            question = self._asked.pop(lost)
            question.finish(NoReply(question.hold_up, sent=True))
        now = monotonic()
        self._look_at = now + max(now - began, min((now - self._asked_at) / 4, _LONGEST_PAUSE))
        for key, is_taken, is_answered, reply in rows:
            if reply is not None:
                self._asked.pop(key).finish(reply)
            elif is_answered:  # It did not fit in this batch.
                self._look_at = now
            else:
                self._asked[key].hold_up = "it did not reply" if is_taken else "none is leading this store"

    def _has_unsent(self, kind: type[Errand]) -> bool:
        return any(type(errand) is kind for errand in list(self._unsent))

    def _take(self, kind: type[_E]) -> list[_E]:
        batch: list[_E] = []
        size = 0
        for errand in list(self._unsent):
            if isinstance(errand, kind) and self._claim(errand):
                batch.append(errand)
                size += len(errand.message)
                if len(batch) == BATCH_ROWS or size >= BATCH_BYTES:
                    break
        return batch

    def _claim(self, errand: Errand) -> bool:
        return self._unsent.pop(errand, False)

    def _connect(self) -> None:
        self.session.connect()
        self.hold_up = _SILENT


# Each process has its own, as connections and threads do not survive a fork. A parent's are kept, untouched.
_carriers: dict[tuple[int, str], Carrier] = {}


def carrier_to(server: Server) -> Carrier:
    """It connects only once it has an errand."""
    identity = os.getpid(), server.conninfo
    if identity not in _carriers:
        carrier = Carrier(server)
        if _carriers.setdefault(identity, carrier) is carrier:
            carrier.start()
    return _carriers[identity]
