"""These are the drivers for SQLAlchemy's sessions and connections."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, TwoPhaseTransaction, event, text
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, SessionTransaction

from sched_jobs.client.submission import Submission

from .driver import AsyncDriver, Driver, Plan, Row, Statements

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

_KEY = "sched_held"
_PROBE = "sched_probed_by"
_sending: set[asyncio.Task[None]] = set()
"""A loop keeps only weak references to its tasks."""


class _Held:
    """This holds the submissions that await one transaction, and follows its savepoints."""

    def __init__(self) -> None:
        self.submissions: list[Submission[Any]] = []
        self.is_async = False
        self._savepoints: list[int] = []
        """It has the number of submissions at each. One that is missing here began before them all."""
        self._finish: Callable[[], object] | None = None

    def begin_savepoint(self, *_: object) -> None:
        self._savepoints.append(len(self.submissions))

    def end_savepoint(self, is_released: bool, *_: object) -> None:
        count = self._savepoints.pop() if self._savepoints else 0
        if not is_released:
            del self.submissions[count:]

    def drop_if_failed(self, connection: Connection) -> None:
        """After an error that was caught, PostgreSQL answers a commit with a rollback, and no error."""
        if self.submissions:
            try:
                with closing(connection.connection.cursor()) as cursor:
                    cursor.execute("SELECT 1")
            except connection.dialect.loaded_dbapi.Error:
                self.submissions = []

    def committed(self) -> None:
        """On a loop the sending begins now, so that a cancel of the caller's task cannot prevent it."""
        if submissions := self.submissions:
            self.submissions = []
            self._finish = _start_sending(submissions) if self.is_async else partial(_send, submissions)

    def end(self, *_: object) -> None:
        """An error is raised only here, where it cannot make SQLAlchemy doubt its commit."""
        finish = self._finish
        self._finish = None
        self.submissions = []
        self._savepoints = []
        if finish:
            finish()


def _send(submissions: list[Submission[Any]]) -> None:
    with ExitStack() as sends:  # It goes on after a failure, and then raises it.
        for submission in reversed(submissions):
            sends.callback(submission.release)


def _start_sending(submissions: list[Submission[Any]]) -> Callable[[], None]:
    """Returns a function that waits for the end, in SQLAlchemy's greenlet."""
    from sqlalchemy.util import await_only

    async def send() -> None:
        async with AsyncExitStack() as sends:
            for submission in reversed(submissions):
                sends.push_async_callback(submission.arelease)

    task = asyncio.create_task(send())
    _sending.add(task)
    task.add_done_callback(_sending.discard)
    return lambda: await_only(asyncio.shield(task))


def _held_by(owner: Session | Connection) -> _Held:
    held: _Held | None = vars(owner).get(_KEY)
    if held is None:
        held = vars(owner)[_KEY] = _Held()
        if isinstance(owner, Session):
            _follow_session(owner, held)
        else:
            _follow_connection(owner, held)
    return held


def _follow_session(session: Session, held: _Held) -> None:
    released: set[SessionTransaction] = set()

    def began(_: Session, transaction: SessionTransaction) -> None:
        if transaction.nested:
            held.begin_savepoint()

    def committed(session: Session) -> None:
        if savepoint := session.get_nested_transaction():
            released.add(savepoint)
        else:
            held.committed()

    def ended(_: Session, transaction: SessionTransaction) -> None:
        if transaction.nested:
            held.end_savepoint(transaction in released)
            released.discard(transaction)
        elif transaction.parent is None:  # The others are those of a flush.
            held.end()

    event.listen(session, "after_transaction_create", began)
    event.listen(session, "after_commit", committed)
    event.listen(session, "after_transaction_end", ended)


def _follow_connection(connection: Connection, held: _Held) -> None:
    def commit(usual: Callable[..., None], *args: object) -> None:
        usual(*args)
        held.committed()
        held.end()

    for name in "rollback", "rollback_twophase", "begin", "begin_twophase":
        event.listen(connection, name, held.end)
    event.listen(connection, "savepoint", held.begin_savepoint)
    event.listen(connection, "release_savepoint", partial(held.end_savepoint, True))
    event.listen(connection, "rollback_savepoint", partial(held.end_savepoint, False))
    # A connection's "commit" event comes before the commit, which may yet fail, and none comes after.
    for name in "_commit_impl", "_commit_twophase_impl":
        setattr(connection, name, partial(commit, getattr(connection, name)))


def _connection_of(owner: Session | Connection) -> Connection | None:
    try:
        return owner.connection() if isinstance(owner, Session) else owner
    except UnboundExecutionError:  # It has a database for each table, and no default one.
        return None


def _autocommits(connection: Connection) -> bool:
    in_driver = getattr(connection.connection.dbapi_connection, "autocommit", False)
    return in_driver is True or connection._is_autocommit_isolation()


class Sync(Driver):
    def __init__(self, owner: Session | Connection, is_async: bool = False) -> None:
        self._owner = owner
        self._is_async = is_async
        self._connection = connection = _connection_of(owner)
        self._is_postgres = connection is not None and connection.dialect.name == "postgresql"
        # PostgreSQL cannot prepare a transaction that has notified.
        is_two_phase = connection is not None and isinstance(
            connection.get_transaction(), TwoPhaseTransaction
        )
        self.can_use_inbox = self._is_postgres and not is_two_phase

    def fetch(self, sql: str, values: tuple[bytes, ...]) -> Row:
        assert self._connection
        named = {f"value{place}": value for place, value in enumerate(values)}
        return self._connection.execute(text(sql % tuple(f":{name}" for name in named)), named).one()

    def send_after_commit(self, submission: Submission[Any]) -> Statements:
        owner = self._owner
        # A session inside a connection's transaction commits nothing. Tests use that to undo their writes.
        if isinstance(owner, Session) and isinstance(owner.bind, Connection) and submission.remote:
            owner = owner.bind
        if not owner.in_transaction():
            owner.begin()
        held = _held_by(owner)
        held.is_async = self._is_async
        held.submissions.append(submission)
        connection = self._connection
        if connection and _autocommits(connection):
            held.committed()
            held.end()
        elif connection and self._is_postgres and vars(connection).get(_PROBE) is not held:
            vars(connection)[_PROBE] = held
            event.listen(connection, "commit", held.drop_if_failed)
        yield from ()


class Async(AsyncDriver):
    """SQLAlchemy runs the blocking driver in a greenlet."""

    def __init__(self, owner: "AsyncSession | AsyncConnection") -> None:
        self._owner = owner

    async def run(self, plan: Plan) -> None:
        await self._owner.run_sync(lambda owner: Sync(owner, is_async=True).run(plan))


def driver_of(connection: Any, cls: type) -> Sync | Async | None:
    match cls.__name__:
        case "Session" | "Connection":
            return Sync(connection)
        case "scoped_session":
            return Sync(connection())
        case "AsyncSession" | "AsyncConnection":
            return Async(connection)
        case "async_scoped_session":
            return Async(connection())
    return None
