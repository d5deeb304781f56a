"""A session is one of a supervisor's connections. It holds statements back, to send them together."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg

from sched_jobs.net.postgres.pipeline import Pipeline, Statement
from sched_jobs.net.postgres.server import PEER_TIMEOUT, first_line
from sched_protocol.inbox.postgres import SCHEMA
from sched_supervisor.core.store import DiskFull, StoreError
from sched_supervisor.store.database import NotLeader, Row

from .address import Address, lost

DEPOSED = "SD001"
"""The SQLSTATE of a write under an old epoch."""

_TIMEOUT = 60.0
_TRANSIENT = ("08", "25P03", "25006", "40", "55P03", "57")
"""These are lost connections, timeouts, deadlocks, shutdowns, and a primary that has become a replica."""

TRANSACTION_SETTINGS = {
    "search_path": SCHEMA,
    "idle_in_transaction_session_timeout": f"{PEER_TIMEOUT}s",
    # A queue's size changes faster than its statistics, so leave the planner nothing but the indexes.
    "plan_cache_mode": "force_generic_plan",
    **dict.fromkeys(("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit"), "off"),
    **dict.fromkeys(("enable_hashjoin", "enable_mergejoin"), "off"),
}
_SETTINGS = {
    **TRANSACTION_SETTINGS,
    "idle_session_timeout": f"{PEER_TIMEOUT}s",
    "tcp_user_timeout": f"{PEER_TIMEOUT}s",
    "tcp_keepalives_idle": PEER_TIMEOUT // 2,
    "tcp_keepalives_interval": 1,
    "tcp_keepalives_count": PEER_TIMEOUT // 2,
    "statement_timeout": 0,
    "default_transaction_isolation": "read committed",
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


class Session(Pipeline):
    def __init__(self, address: Address) -> None:
        super().__init__(address.connect(), prepares=True)
        self._label = address.label
        self.held: list[Statement] = []
        """Statements that go out ahead of the next one that is run."""

    def run(self, sql: str, *values: Any, timeout: float = _TIMEOUT) -> list[Row]:
        statements = [*self.held, (sql, values)]
        self.held = []
        try:
            return self.rows(self.execute(statements, timeout)[-1])
        except (psycopg.Error, OSError) as error:
            raise self._failure(error) from None

    def run_together(self, statements: Iterable[str], timeout: float = _TIMEOUT) -> None:
        """Run them as one transaction."""
        self.held += [(sql, ()) for sql in ("BEGIN", *statements)]
        self.run("COMMIT", timeout=timeout)

    def notified(self) -> set[str]:
        """The channels on which a NOTIFY has come since the last call."""
        try:
            self._link.consume_input()
        except psycopg.Error as error:
            self.close()
            raise self._failure(error) from None
        return {each.relname.decode() for each in iter(self._link.notifies, None)}

    def _failure(self, error: psycopg.Error | OSError) -> StoreError:
        if isinstance(error, OSError) or self._connection.closed:
            return lost(self._label, error)
        if error.sqlstate == DEPOSED:
            return deposed(self._label)
        transient = (error.sqlstate or "08").startswith(_TRANSIENT)
        kind = DiskFull if isinstance(error, psycopg.errors.DiskFull) else StoreError
        return kind(f"The store {self._label} cannot be used: {first_line(error)}.", transient=transient)


@lru_cache(maxsize=512)
def translate(sql: str) -> str:
    """The tables' SQL, with PostgreSQL's placeholders."""
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql.replace(" IN ?", " = ANY(?)"))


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
