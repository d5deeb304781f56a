"""The PostgreSQL database. Writes are held back, and travel with the next read or with the commit."""

import re
from contextlib import suppress
from functools import lru_cache
from itertools import count
from typing import Any

from sched_jobs.outbox import CHANNEL
from sched_protocol.errors import InvalidRequest
from sched_protocol.requests import Enqueue

from ..core.ledger import StoreError
from . import inbox, leadership, schema
from .database import Columns, Fields, Row
from .postgres_address import SILENCE, Address

_HELD = 500
_KEY_BYTES = 2600
"""An index entry may take 2,704."""


class Postgres:
    shared = True

    def __init__(self, url: str) -> None:
        self._address = Address(url)
        self.label = self._address.label
        self._session, self._epoch, self.is_new = leadership.take_over(self._address)
        self._writing = False
        self._bell = inbox.Bell(self._address)
        self.inbox_fd = self._bell.fd
        try:
            self._listen()
        except BaseException:
            self.close()
            raise

    def read(self, sql: str, *values: Any) -> list[Row]:
        return self._run(_translate(sql), *values)

    def write(self, sql: str, *values: Any) -> None:
        if not self._writing:
            self._writing = True
            self._session.held += [("BEGIN", ()), ("SELECT fence($1)", (self._epoch,))]
        if len(self._session.held) < _HELD:
            self._session.held.append((_translate(sql), values))
        else:
            self.read(sql, *values)

    def insert(self, table: str, same: Fields, each: Columns) -> None:
        self.write(_insertion(table, tuple(same), tuple(each)), *same.values(), *each.values())

    def update(self, table: str, keys: Columns, same: Fields, each: Columns) -> None:
        sql = _alteration(table, tuple(keys), tuple(same), tuple(each))
        self.write(sql, *same.values(), *keys.values(), *each.values())

    def commit(self) -> None:
        if self._writing:
            self._run("COMMIT")
            self._writing = False

    def rollback(self) -> None:
        self._session.held.clear()
        self._writing = False
        if self._session.in_transaction:
            with suppress(StoreError):
                self._run("ROLLBACK")

    def recover(self) -> None:
        with suppress(StoreError):
            self.keep_alive()  # closes a connection that is dead without our knowing
        if not self._session.is_open:
            self._session = leadership.resume(self._address, self._epoch)
        self._run("SELECT fence($1)", self._epoch)
        self._listen()

    def close(self) -> None:
        self._bell.close()
        if self._session.is_open:
            self.rollback()
            with suppress(StoreError):  # so that the lock is free by the time that this returns
                self._session.run("SELECT pg_advisory_unlock_all()", patience=1)
        self._session.close()

    def keep_alive(self) -> None:
        self._run("SELECT", patience=SILENCE)

    def tidy(self) -> None:
        """Autovacuum sees to it."""

    def shortage(self, incoming: int) -> str | None:
        """The server's disk cannot be seen from here."""
        return None

    def check_key(self, *names: str) -> None:
        if (size := len("".join(names).encode())) > _KEY_BYTES:
            raise InvalidRequest(
                f"the names of the job, and of its queue and limit key or its schedule, take {size:,} bytes"
                f" together, and PostgreSQL can index {_KEY_BYTES:,}"
            )

    def take_inbox(self) -> list[tuple[bytes, Enqueue]]:
        self._bell.hush()
        return inbox.take(self)

    def _listen(self) -> None:
        self._bell.listen()
        self._run(f"SELECT pg_notify('{CHANNEL}', '') FROM inbox WHERE refusal IS NULL LIMIT 1")

    def _run(self, sql: str, *values: Any, **options: float) -> list[Row]:
        try:
            return self._session.run(sql, *values, **options)
        except StoreError:
            self._bell.mute()
            raise


@lru_cache(maxsize=512)
def _translate(sql: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql.replace(" IN ?", " = ANY(?)"))


@lru_cache(maxsize=256)
def _insertion(table: str, same: tuple[str, ...], each: tuple[str, ...]) -> str:
    values = [*(f"?::{_type(table, name)}" for name in same), f"* FROM {_unnest(table, each)}"]
    return f"INSERT INTO {table} ({', '.join(same + each)}) SELECT {', '.join(values)}"


@lru_cache(maxsize=256)
def _alteration(table: str, keys: tuple[str, ...], same: tuple[str, ...], each: tuple[str, ...]) -> str:
    changes = [f"{name} = ?" for name in same] + [f"{name} = given.{name}" for name in each]
    head = f"UPDATE {table} SET {', '.join(changes)}"
    matches = " AND ".join(f"{table}.{name} = given.{name}" for name in keys)
    return f"{head} FROM {_unnest(table, keys + each)} AS given ({', '.join(keys + each)}) WHERE {matches}"


def _unnest(table: str, names: tuple[str, ...]) -> str:
    return f"unnest({', '.join(f'?::{_type(table, name)}[]' for name in names)})"


def _type(table: str, column: str) -> str:
    return leadership.TYPES[schema.columns(table)[column]].split()[0]
