"""This reads a PostgreSQL store in short read-only transactions, with no more rights than SELECT.

It leaves nothing in its session, so it may go through a pooler in any mode.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg

from sched_jobs.net.postgres.pipeline import Pipeline, Statement
from sched_jobs.net.postgres.server import PEER_TIMEOUT, CannotConnect, Server, first_line
from sched_protocol.inbox.postgres import SCHEMA
from sched_supervisor.core.store import StoreError
from sched_supervisor.store.database import Row
from sched_supervisor.store.reader import NoAccess, NoStore, Reader, T

from .address import lost
from .leadership import HAS_STORE, LEADERS_LOCK
from .session import TRANSACTION_SETTINGS, translate

_BEGIN: list[Statement] = [
    ("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY", ()),
    *(("SELECT set_config($1, $2, true)", setting) for setting in TRANSACTION_SETTINGS.items()),
]
# A role whose transactions are read-only by default would fail the usual test for "read-write".
_connect = partial(psycopg.connect, autocommit=True, target_session_attrs="primary")


class PostgresReader(Reader):
    shared = True

    def __init__(self, url: str) -> None:
        try:
            server = Server(url, "sched-reader")
            self.label = server.label
            self._pipeline = Pipeline(server.connect(_connect), prepares=False)
        except ValueError as error:
            raise StoreError(str(error)) from None
        except CannotConnect as error:
            kind = NoAccess if error.is_refusal else NoStore
            raise kind(f"Cannot connect to {self.label}: {error}") from None

    def has_leader(self) -> bool:
        return bool(self.read(f"SELECT 1 FROM pg_locks WHERE {LEADERS_LOCK}"))

    def at_one_moment(self, work: Callable[[object], T]) -> T:
        try:
            if not self._run([*_BEGIN, (HAS_STORE, ())]):
                raise NoStore(f"There is no store in {self.label}.")
            # With its schema's name, a missing right is reported as such, and not as a missing table.
            ((found, epoch),) = self.read(f"SELECT format, epoch FROM {SCHEMA}.leader")
            self._check_format(found)
            return work(epoch)
        finally:
            if self._pipeline.in_transaction:
                with suppress(StoreError):
                    self.read("ROLLBACK")

    def read(self, sql: str, *values: Any) -> list[Row]:
        return self._run([(translate(sql), values)])

    def close(self) -> None:
        self._pipeline.close()

    def _run(self, statements: list[Statement]) -> list[Row]:
        try:
            return self._pipeline.rows(self._pipeline.execute(statements, PEER_TIMEOUT)[-1])
        except psycopg.errors.InsufficientPrivilege as error:
            raise NoAccess(f"This role may not read the store {self.label}: {first_line(error)}.") from None
        except (psycopg.Error, OSError) as error:
            if not self._pipeline.is_open:
                raise lost(self.label, error) from None
            raise StoreError(f"The store {self.label} cannot be read: {first_line(error)}.") from None
