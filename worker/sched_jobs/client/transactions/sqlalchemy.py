"""These are the drivers for SQLAlchemy's sessions and connections."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, event, text
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, SessionTransaction

from sched_jobs.client.submission import Submission

from .driver import AsyncDriver, Driver, Plan, Row, Statements

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

_KEY = "sched_held"
_sending: set[asyncio.Task[None]] = set()
"""A loop keeps only weak references to its tasks."""


class _Held:
    """This holds the submissions that await one transaction, and follows its savepoints."""

    def __init__(self) -> None:
        self.submissions: list[Submission[Any]] = []
        self.is_async = False
        self._savepoints: list[int] = []
        """It has the number of submissions at each. One that is missing here began before them all."""

    def begin_savepoint(self, *_: object) -> None:
        self._savepoints.append(len(self.submissions))

    def end_savepoint(self, is_released: bool, *_: object) -> None:
        count = self._savepoints.pop() if self._savepoints else 0
        if not is_released:
            del self.submissions[count:]

    def end(self, is_committed: bool, *_: object) -> None:
        submissions = self.submissions
        self.submissions = []
        self._savepoints = []
        if not (is_committed and submissions):
            return
        if self.is_async:
            _send_on_loop(submissions)
            return
        with ExitStack() as sends:  # It goes on after a failure, and then raises it.
            for submission in reversed(submissions):
                sends.callback(submission.send)


def _send_on_loop(submissions: list[Submission[Any]]) -> None:
    """The data is committed, so its runs are sent even if the caller's task is cancelled."""
    from sqlalchemy.util import await_only

    async def send() -> None:
        async with AsyncExitStack() as sends:
            for submission in reversed(submissions):
                sends.push_async_callback(submission.asend)

    task = asyncio.create_task(send())
    _sending.add(task)
    task.add_done_callback(_sending.discard)
    await_only(asyncio.shield(task))


def _held_by_session(session: Session) -> _Held:
    if held := session.info.get(_KEY):
        return held  # type: ignore[no-any-return]
    held = session.info[_KEY] = _Held()
    committed: list[object] = []

    def began(_: Session, transaction: SessionTransaction) -> None:
        if transaction.nested:
            held.begin_savepoint()

    def ended(_: Session, transaction: SessionTransaction) -> None:
        if transaction.nested or transaction.parent is None:  # The others are those of a flush.
            is_committed = bool(committed)
            committed.clear()
            (held.end_savepoint if transaction.nested else held.end)(is_committed)

    event.listen(session, "after_transaction_create", began)
    event.listen(session, "after_commit", lambda _: committed.append(None))
    event.listen(session, "after_transaction_end", ended)
    return held


def _held_by_connection(connection: Connection) -> _Held:
    if held := vars(connection).get(_KEY):
        return held  # type: ignore[no-any-return]
    held = vars(connection)[_KEY] = _Held()

    def commit(usual: Callable[..., None], *args: object) -> None:
        usual(*args)
        held.end(True)

    for name in "rollback", "rollback_twophase", "begin", "begin_twophase":
        event.listen(connection, name, partial(held.end, False))
    event.listen(connection, "savepoint", held.begin_savepoint)
    event.listen(connection, "release_savepoint", partial(held.end_savepoint, True))
    event.listen(connection, "rollback_savepoint", partial(held.end_savepoint, False))
    # A connection's "commit" event comes before the commit, which may yet fail, and none comes after.
    for name in "_commit_impl", "_commit_twophase_impl":
        setattr(connection, name, partial(commit, getattr(connection, name)))
    return held


class Sync(Driver):
    def __init__(self, owner: Session | Connection, is_async: bool = False) -> None:
        self._owner = owner
        self._is_async = is_async
        self._connection: Connection | None
        try:
            self._connection = owner.connection() if isinstance(owner, Session) else owner
        except UnboundExecutionError:  # It has a database for each table, and no default one.
            self._connection = None
        self.is_postgres = self._connection is not None and self._connection.dialect.name == "postgresql"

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
        held = _held_by_session(owner) if isinstance(owner, Session) else _held_by_connection(owner)
        held.is_async = self._is_async
        held.submissions.append(submission)
        if self._connection and self._connection._is_autocommit_isolation():
            held.end(True)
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
