"""One thread carries all of a process's messages to the database, in batches, over one connection.

Each round trip is a whole transaction that leaves nothing in the session, so a pooler may stand between. That
rules out LISTEN, so the thread looks for replies: at once for a new question, and less often as it ages.
"""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import TypeVar

import psycopg

from sched_jobs.inbox.postgres import FIND_STORE, PUT, SCHEMA
from sched_jobs.net.retry import NoReply
from sched_protocol.errors import Forbidden
from sched_protocol.wire import new_request_id

from .pipeline import Pipeline, Row, Statement
from .questions import BATCH_BYTES, BATCH_ROWS, CHANNEL, TABLE, fitting
from .server import PEER_TIMEOUT, CannotConnect, Server, first_line

_SHORTEST_PAUSE = 0.001
_LONGEST_PAUSE = 0.05
_IDLE_SECONDS = 60.0
"""The connection is closed after this long without use."""
_SILENT = "the database did not reply"

_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)
_PUT = PUT % ("$1", "$2")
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
class Errand(ABC):
    finish: Callable[[bytes | Exception], None]
    """The carrier's thread calls it once at most, with the reply, NoReply or Forbidden."""

    def __post_init__(self) -> None:
        self.is_withdrawn = False
        self.hold_up = _SILENT
        """This is why it has not finished, once it was sent."""

    @property
    @abstractmethod
    def size(self) -> int: ...


@dataclass(eq=False)
class Put(Errand):
    """These rows for the inbox are committed together. The reply is empty."""

    rows: list[tuple[bytes, bytes]]

    @property
    def size(self) -> int:
        return sum(len(message) for _, message in self.rows)


@dataclass(eq=False)
class Question(Errand):
    message: bytes
    deadline: float
    """No leader takes it after this monotonic time."""

    @property
    def size(self) -> int:
        return len(self.message)


_E = TypeVar("_E", bound=Errand)


class _NoStore(Exception):
    pass


class Carrier(threading.Thread):
    """An errand that has yet to be sent belongs to whoever pops it, which is atomic."""

    def __init__(self, server: Server) -> None:
        super().__init__(name="sched-link", daemon=True)
        self._server = server
        self._pipeline: Pipeline | None = None
        self._news: SimpleQueue[None] = SimpleQueue()  # Unlike an Event, it is safe in a signal handler.
        self._unsent: dict[Errand, bool] = {}
        self._putting: list[Put] = []
        self._asked: dict[bytes, Question] = {}
        self._asked_at = self._look_at = -inf
        self._has_swept = self._is_identified = False
        self.store: str | None = None
        """This is the store's name, as it was last seen."""
        self.hold_up = _SILENT
        """This is why errands are not being sent."""

    def submit(self, errand: Errand) -> None:
        self._unsent[errand] = True
        self._news.put(None)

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
        try:
            self._news.get(timeout=timeout)
        except Empty:
            if is_idle:
                self._disconnect()
        while not self._news.empty():
            self._news.get()

    def _attempt(self, step: Callable[[], None], kind: type[Errand]) -> None:
        """A role may be allowed one kind of errand and not the other, so they fail apart."""
        try:
            step()
        except Exception as error:
            if not isinstance(error, _NoStore):
                self._disconnect()
            self.hold_up = _cause(error)
            sent: list[Errand] = [*(self._putting if kind is Put else self._asked.values())]
            (self._putting if kind is Put else self._asked).clear()
            unsent = [each for each in list(self._unsent) if type(each) is kind and self._claim(each)]
            for errands, was_sent in (sent, True), (unsent, False):
                for errand in errands:
                    errand.finish(self._failure(error, was_sent))
            sleep(_LONGEST_PAUSE)  # Each of many callers tries again, and they should not cost a login each.

    def _put(self) -> None:
        if not self._has_unsent(Put):
            return
        self._connect()
        self._putting = self._take(Put)
        rows = [(_PUT, row) for put in self._putting for row in put.rows]
        ((self.store,),) = self._commit((_DURABLE, ()), *rows, (FIND_STORE, ()))
        while self._putting:
            self._putting.pop().finish(b"")

    def _ask(self) -> None:
        if self._has_unsent(Question):
            self._connect()
            if not self._has_swept:  # With no leader, nobody else removes what killed clients have left.
                self._commit((_SWEEP, ()))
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
            self._commit((_ASK, (questions, messages, seconds)))
            self._asked_at = monotonic()
            self._look_at = min(look_at, self._asked_at + _SHORTEST_PAUSE)

    def _collect(self) -> None:
        began = monotonic()
        withdrawn = [key for key, question in self._asked.items() if question.is_withdrawn]
        rows = self._commit(*[(_DROP, (withdrawn,))] * bool(withdrawn), (_COLLECT, (self._asked,)))
        for lost in self._asked.keys() - {
            key for key, *_ in rows
        }:  # A crash of the server empties the table.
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
                size += errand.size
                if len(batch) == BATCH_ROWS or size >= BATCH_BYTES:
                    break
        return batch

    def _claim(self, errand: Errand) -> bool:
        return self._unsent.pop(errand, False)

    def _connect(self) -> None:
        if self._pipeline and self._pipeline.has_input:  # The server says goodbye, and little else, unasked.
            self._disconnect()
        if self._pipeline is None:
            self._pipeline = Pipeline(self._server.connect(), prepares=False)
            self._is_identified = False
        if not (self._is_identified and self.store):
            ((self.store,),) = self._commit((FIND_STORE, ()))
            self._is_identified = True
            if self.store is None:
                raise _NoStore
        self.hold_up = _SILENT

    def _commit(self, *statements: Statement) -> list[Row]:
        """Returns the rows of the last statement."""
        assert self._pipeline
        whole = [("BEGIN ISOLATION LEVEL READ COMMITTED", ()), *statements, ("COMMIT", ())]
        return self._pipeline.rows(self._pipeline.execute(whole, PEER_TIMEOUT)[-2])

    def _disconnect(self) -> None:
        if pipeline := self._pipeline:
            self._pipeline = None
            pipeline.close()

    def _failure(self, error: Exception, sent: bool) -> Exception:
        if isinstance(error, CannotConnect) and error.is_refusal:
            return Forbidden(f"Cannot connect to {self._server.label}: {error}")
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return Forbidden(
                f"This role may not use the store {self._server.label}: {first_line(error)}. It needs USAGE"
                f" on the schema {SCHEMA}, INSERT on {SCHEMA}.inbox, and SELECT, INSERT and DELETE"
                f" on {TABLE}."
            )
        return NoReply(_cause(error), sent and not isinstance(error, psycopg.errors.UndefinedTable))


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


def _cause(error: Exception) -> str:
    match error:
        case _NoStore():
            return "this database has never held a store (is it the supervisor's --store?)"
        case psycopg.errors.UndefinedTable():
            return f"no supervisor of this release has led this store ({first_line(error)})"
        case _:
            return first_line(error).rstrip(".")
