"""A session is one connection to PostgreSQL, which gathers statements and sends them in one round trip.

It drives libpq's pipeline itself: psycopg's cursors cost several times as much for each statement, and
cannot give up on a server that has gone silent.
"""

import select
import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import msgspec
import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.postgres import types

from sched_jobs.inbox.postgres import SCHEMA
from sched_supervisor.core.store import DiskFull, StoreError
from sched_supervisor.store.database import NotLeader, Row

from .address import PEER_TIMEOUT, Address, first_line, lost

DEPOSED = "SD001"
"""The SQLSTATE of a write under an old epoch."""

_TIMEOUT = 60.0
_TRANSIENT = ("08", "25P03", "25006", "40", "55P03", "57")
"""These are lost connections, timeouts, deadlocks, shutdowns, and a primary that has become a replica."""

_SETTINGS = {
    "search_path": SCHEMA,
    "idle_session_timeout": f"{PEER_TIMEOUT}s",
    "idle_in_transaction_session_timeout": f"{PEER_TIMEOUT}s",
    "tcp_user_timeout": f"{PEER_TIMEOUT}s",
    "tcp_keepalives_idle": PEER_TIMEOUT // 2,
    "tcp_keepalives_interval": 1,
    "tcp_keepalives_count": PEER_TIMEOUT // 2,
    "statement_timeout": 0,
    "default_transaction_isolation": "read committed",
    # A queue's size changes faster than its statistics, so leave the planner nothing but the indexes.
    "plan_cache_mode": "force_generic_plan",
    **dict.fromkeys(("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit"), "off"),
    **dict.fromkeys(("enable_hashjoin", "enable_mergejoin"), "off"),
}
_WHERE_SUPPORTED = {
    "client_connection_check_interval": "1s",  # refused on Windows, and by version 14 anywhere but on Linux
    "transaction_timeout": 0,  # unknown before version 17
}
_TRY = """DO $$ BEGIN PERFORM set_config('{}', '{}', false);
    EXCEPTION WHEN invalid_parameter_value OR undefined_object THEN NULL; END $$"""
_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)

_TEXT = 0
_BINARY = 1
_ARRAY_HEAD = struct.Struct("!iiIii")  # dimensions, flags, element type, length, first index
_length = struct.Struct("!i").pack
_NULL = _length(-1)
_ELEMENT: dict[type, int] = {bytes: types["bytea"].oid, str: types["text"].oid}


class Session:
    def __init__(self, address: Address) -> None:
        self._label = address.label
        self._connection = address.connect()
        self._link = self._connection.pgconn
        self._link.enter_pipeline_mode()
        self._loader = Transformer(self._connection)
        self._prepared: dict[str, bytes] = {}
        self._numbers = count()
        self.held: list[tuple[str, Sequence[Any]]] = []
        """Statements that go out ahead of the next one that is run."""

    @property
    def is_open(self) -> bool:
        return not self._connection.closed

    @property
    def in_transaction(self) -> bool:
        return self.is_open and self._link.transaction_status != pq.TransactionStatus.IDLE

    def run(self, sql: str, *values: Any, timeout: float = _TIMEOUT) -> list[Row]:
        statements = [*self.held, (sql, values)]
        self.held = []
        fresh: dict[str, bytes] = {}
        try:
            self._send(statements, fresh)
            results = self._receive(timeout)
        except BaseException as error:
            self.close()  # Nobody knows how far the exchange came.
            if isinstance(error, psycopg.Error | OSError):
                raise lost(self._label, error) from None
            raise
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise self._failure(result)
        self._prepared |= fresh
        last = results[-1]
        if not last.ntuples:
            return []
        self._loader.set_pgresult(last)
        return self._loader.load_rows(0, last.ntuples, tuple)

    def run_together(self, statements: Iterable[str], timeout: float = _TIMEOUT) -> None:
        """Run them as one transaction."""
        self.held += [(sql, ()) for sql in ("BEGIN", *statements)]
        self.run("COMMIT", timeout=timeout)

    def close(self) -> None:
        self._connection.close()

    def _send(self, statements: list[tuple[str, Sequence[Any]]], fresh: dict[str, bytes]) -> None:
        for sql, values in statements:
            name = self._prepared.get(sql) or fresh.get(sql)
            if name is None:
                name = fresh[sql] = b"s%d" % next(self._numbers)
                self._link.send_prepare(name, sql.encode())
            pairs = list(map(dump, values))
            # psycopg 3.2 takes only lists.
            dumped = [data for data, _ in pairs]
            formats = [form for _, form in pairs]
            self._link.send_query_prepared(name, dumped, formats, pq.Format.BINARY)
        self._link.pipeline_sync()

    def _receive(self, timeout: float) -> list[pq.abc.PGresult]:
        link = self._link
        results: list[pq.abc.PGresult] = []
        while link.flush():
            self._wait(select.POLLIN | select.POLLOUT, timeout)
        while True:
            while link.is_busy():
                self._wait(select.POLLIN, timeout)
            if result := link.get_result():
                if result.status == pq.ExecStatus.PIPELINE_SYNC:
                    return results
                results.append(result)
            elif link.status != pq.ConnStatus.OK:
                raise ConnectionError(link.get_error_message())

    def _wait(self, events: int, timeout: float) -> None:
        poll = select.poll()
        poll.register(self._link.socket, events)
        if not poll.poll(timeout * 1000):
            raise TimeoutError(f"no answer for {timeout:.0f} s")
        self._link.consume_input()

    def _failure(self, result: pq.abc.PGresult) -> StoreError:
        error = psycopg.errors.error_from_result(result)
        if error.sqlstate == DEPOSED:
            return deposed(self._label)
        transient = (error.sqlstate or "08").startswith(_TRANSIENT)
        kind = DiskFull if isinstance(error, psycopg.errors.DiskFull) else StoreError
        return kind(f"The store {self._label} cannot be used: {first_line(error)}.", transient=transient)


def deposed(label: str) -> NotLeader:
    return NotLeader(f"Another supervisor has taken over the store {label}.")


def open_session(address: Address) -> Session:
    session = Session(address)
    with closing_on_failure(session):
        session.held += [("SELECT set_config($1, $2, false)", (n, str(v))) for n, v in _SETTINGS.items()]
        session.held += [(_TRY.format(*setting), ()) for setting in _WHERE_SUPPORTED.items()]
        session.run(_DURABLE)
    return session


@contextmanager
def closing_on_failure(session: Session) -> Iterator[None]:
    try:
        yield
    except BaseException:
        session.close()
        raise


def dump(value: Any) -> tuple[bytes | None, int]:
    """The value, and its format."""
    if isinstance(value, str):
        return _text(value), _BINARY
    if isinstance(value, int | float):
        return repr(value).encode(), _TEXT
    if value is None or isinstance(value, bytes):
        return value, _BINARY
    return _array(list(value))


def _array(values: Collection[Any]) -> tuple[bytes, int]:
    kind = next((type(value) for value in values if value is not None), None)
    if kind not in _ELEMENT:
        # Numbers, flags and nulls are written as in JSON.
        return b"{%b}" % msgspec.json.encode(values)[1:-1], _TEXT
    if kind is str:
        values = [value if value is None else _text(value) for value in values]
    elements = [_NULL if value is None else _length(len(value)) + value for value in values]
    return _ARRAY_HEAD.pack(1, 1, _ELEMENT[kind], len(values), 1) + b"".join(elements), _BINARY


def _text(text: str) -> bytes:
    """PostgreSQL's text cannot hold a NUL."""
    return text.replace("\0", r"\x00").encode(errors="backslashreplace")
