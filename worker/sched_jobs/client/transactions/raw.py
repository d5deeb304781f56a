"""These are the drivers for psycopg, psycopg2 and asyncpg, none of which tells of a commit.

So the transaction notifies its own connection. PostgreSQL delivers that just before it confirms the commit,
and never after a rollback, also one to a savepoint.
"""

import logging
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from sched_jobs.client.django_transactions import thread_connections
from sched_jobs.client.submission import Submission

from .driver import AsyncDriver, Driver, Plan, Row, Statements, arun

_CHANNEL = "sched_commit_"
"""The server process's id follows it, so that no other connection hears it, even behind a pooler."""
_NOTIFY = f"""DO $$ BEGIN
    EXECUTE 'LISTEN {_CHANNEL}' || pg_backend_pid();
    PERFORM pg_notify('{_CHANNEL}' || pg_backend_pid(), '{{}}');
END $$"""
_QUERIES = "SELECT"
"""Only for these is the row wanted."""
_OLDEST_PSYCOPG2 = (2, 9, 10)
"""It is the first that reads notifications at a commit."""

_held: WeakKeyDictionary[object, dict[str, Submission[Any]]] = WeakKeyDictionary()


def _hold(connection: object, submission: Submission[Any]) -> Statements:
    payload = submission.receipt.request_id.hex()
    _held.setdefault(connection, {})[payload] = submission
    yield _NOTIFY.format(payload), ()


def _deliver(held: dict[str, Submission[Any]], channel: str, payload: str) -> bool:
    """Returns whether the notification is one of ours, which the application is not to see."""
    if payload in held:
        while (oldest := next(iter(held))) != payload:  # It was rolled back, or it would have come first.
            del held[oldest]
        submission = held.pop(payload)
        try:
            submission.release()
        except Exception:  # The library is in the middle of reading, and would lose its place or the error.
            loss = "message was not sent" if submission.is_message else "run was not enqueued"
            logging.getLogger("sched").exception(f"A transaction has committed, but its {loss}.")
    return channel.startswith(_CHANNEL)


class _Psycopg:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def _cursor(self, kind: str) -> Any:
        """It is one of our own, as the connection's may have other placeholders or rows."""
        psycopg = sys.modules["psycopg"]
        return getattr(psycopg, kind)(self._connection, row_factory=psycopg.rows.tuple_row)

    def send_after_commit(self, submission: Submission[Any]) -> Statements:
        if self._connection not in _held:
            # With `add_notify_handler`, the application's own `notifies()` would get nothing any more.
            libpq = self._connection.pgconn
            held = _held[self._connection] = {}
            libpq.notify_handler = partial(_on_psycopg_notify, held, libpq.notify_handler)
        return _hold(self._connection, submission)


def _on_psycopg_notify(held: dict[str, Submission[Any]], usual: Callable[[Any], None], notify: Any) -> None:
    if not _deliver(held, notify.relname.decode("latin-1"), notify.extra.decode("latin-1")):
        usual(notify)


class Psycopg(_Psycopg, Driver):
    def fetch(self, sql: str, values: tuple[bytes, ...]) -> Row:
        with self._cursor("Cursor") as cursor:
            cursor.execute(sql, values or None)
            return cursor.fetchone() if sql.startswith(_QUERIES) else ()


class AsyncPsycopg(_Psycopg, AsyncDriver):
    can_use_inbox = True

    async def run(self, plan: Plan) -> None:
        await arun(plan(self), self._fetch)

    async def _fetch(self, sql: str, values: tuple[bytes, ...]) -> Row:
        async with self._cursor("AsyncCursor") as cursor:
            await cursor.execute(sql, values or None)
            return await cursor.fetchone() if sql.startswith(_QUERIES) else ()


class _Notifies(list[Any]):
    """psycopg2 appends each notification to this."""

    def __init__(self, held: dict[str, Submission[Any]], usual: Any) -> None:
        super().__init__(usual if isinstance(usual, list) else ())
        self._held = held
        self._append = super().append if isinstance(usual, list) else usual.append

    def append(self, notify: Any) -> None:
        if not _deliver(self._held, notify.channel, notify.payload):
            self._append(notify)


class Psycopg2(Driver):
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def fetch(self, sql: str, values: tuple[bytes, ...]) -> Row:
        with self._connection.cursor(cursor_factory=sys.modules["psycopg2"].extensions.cursor) as cursor:
            cursor.execute(sql, values or None)
            return cursor.fetchone() if sql.startswith(_QUERIES) else ()

    def send_after_commit(self, submission: Submission[Any]) -> Statements:
        version = sys.modules["psycopg2"].__version__.split()[0]
        if tuple(map(int, version.split(".")[:3])) < _OLDEST_PSYCOPG2:
            raise TypeError(f"psycopg2 {version} cannot tell of a commit: upgrade to 2.9.10 or later")
        connection = self._connection
        if not isinstance(connection.notifies, _Notifies):
            connection.notifies = _Notifies(_held.setdefault(connection, {}), connection.notifies)
        return _hold(connection, submission)


class Asyncpg(AsyncDriver):
    can_use_inbox = True

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def run(self, plan: Plan) -> None:
        await arun(plan(self), self._fetch)

    async def _fetch(self, sql: str, values: tuple[bytes, ...]) -> Row:
        if not sql.startswith(_QUERIES) and not values:  # It is not prepared, as its text never comes again.
            await self._connection.execute(sql)
            return ()
        numbered = sql % tuple(f"${place}" for place in range(1, len(values) + 1))
        row: Row = await self._connection.fetchrow(numbered, *values)
        return row

    def send_after_commit(self, submission: Submission[Any]) -> Statements:
        connection = getattr(self._connection, "_con", self._connection)  # A pool lends a proxy.
        if connection not in _held:
            connection.__class__ = _hearing_commits(connection.__class__)
        return _hold(connection, submission)


@cache
def _hearing_commits(cls: type[Any]) -> type:
    """A pool would warn of a listener that a rollback has left, and the class takes no new attributes."""

    def process(connection: object, pid: int, channel: str, payload: str) -> None:
        if not _deliver(_held.get(connection, {}), channel, payload):
            cls._process_notification(connection, pid, channel, payload)

    return type(cls)(cls.__name__, (cls,), {"__slots__": (), "_process_notification": process})  # type: ignore[misc,no-any-return]


_DRIVERS: dict[tuple[str, str], Callable[[Any], Driver | AsyncDriver]] = {
    ("psycopg", "Connection"): Psycopg,
    ("psycopg", "AsyncConnection"): AsyncPsycopg,
    ("psycopg2", "connection"): Psycopg2,
    ("asyncpg", "Connection"): Asyncpg,
    ("asyncpg", "PoolConnectionProxy"): Asyncpg,
}


def driver_of(connection: object, cls: type) -> Driver | AsyncDriver | None:
    for wrapper in thread_connections() if "django.db" in sys.modules else ():
        if wrapper.connection is connection:  # Only Django knows which transactions are a test's own.
            from .django import Django

            return Django(wrapper)
    driver = _DRIVERS.get((cls.__module__.partition(".")[0], cls.__name__))
    return driver(connection) if driver else None
