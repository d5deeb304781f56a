"""With `connection=`, a request takes effect only if the application's transaction commits.

If the connection's database is the store, the request is a row of that transaction. Otherwise it is sent
after the commit. No library is imported here, as the connection shows which one the application has.
"""

from collections.abc import Generator
from functools import partial
from importlib import import_module
from typing import Any

from sched_jobs.client.submission import Submission
from sched_protocol.inbox.postgres import FIND_STORE, PUT

from .driver import AsyncDriver, Driver, Row, Statement, Statements, Transaction

_MODULES = {
    "sqlalchemy": "sqlalchemy",
    "django": "django",
    "psycopg": "raw",
    "psycopg2": "raw",
    "asyncpg": "raw",
}


def join(connection: object, submission: Submission[Any]) -> None:
    driver = _driver_of(connection)
    if isinstance(driver, AsyncDriver):
        other = "asend(), or the send() of an AsyncRun," if submission.is_message else "aenqueue()"
        raise TypeError(f"connection is a {_name_of(connection)}, which is async: await {other} instead")
    driver.run(partial(_plan, submission))


async def ajoin(connection: object, submission: Submission[Any]) -> None:
    driver = _driver_of(connection)
    if not isinstance(driver, AsyncDriver):
        other = "send() on the workflow, or on a Run," if submission.is_message else "enqueue()"
        raise TypeError(f"connection is a {_name_of(connection)}, which is not async: call {other} instead")
    await driver.run(partial(_plan, submission))


def _plan(submission: Submission[Any], transaction: Transaction) -> Statements:
    """A follower goes its parent's way, even if the database has become the store since."""
    can_use_inbox = transaction.can_use_inbox and not submission.follows_held_run
    if submission.remote and can_use_inbox and (yield from _is_store(submission.remote.store())):
        yield PUT, submission.as_row()
    else:
        submission.hold()
        yield from transaction.send_after_commit(submission)


def _is_store(expected: str | None) -> Generator[Statement, Row, bool]:
    """The database may hold another store than the client's, as a copy of a database does."""
    if expected == "":
        return False
    (name,) = yield FIND_STORE, ()
    return name is not None and expected in (None, name)


def _driver_of(connection: object) -> Driver | AsyncDriver:
    for cls in type(connection).__mro__:
        if module := _MODULES.get(cls.__module__.partition(".")[0]):
            driver: Driver | AsyncDriver | None = import_module(f"{__name__}.{module}").driver_of(
                connection, cls
            )
            if driver:
                return driver
    raise TypeError(
        "connection must be a session or connection of SQLAlchemy, or a connection of Django, psycopg,"
        f" psycopg2 or asyncpg, not a {_name_of(connection)}"
    )


def _name_of(connection: object) -> str:
    return f"{type(connection).__module__}.{type(connection).__name__}"
