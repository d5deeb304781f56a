"""A driver hides how one library runs a statement, and how it tells of a commit."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Generator, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeAlias

from sched_jobs.client.submission import Submission

Row: TypeAlias = Sequence[Any]
Statement: TypeAlias = tuple[str, tuple[bytes, ...]]
"""Its SQL has a `%s` for each value."""
Statements: TypeAlias = Generator[Statement, Row, None]
"""It is sent the row of each SELECT that it yields."""


class Transaction(Protocol):
    can_use_inbox: bool
    """Whether it could add a row to a store's inbox, and notify the leader."""

    def send_after_commit(self, submission: Submission[Any]) -> Statements:
        """Have it sent as soon as all that the connection has done so far is committed, or never."""


Plan: TypeAlias = Callable[[Transaction], Statements]
"""A plan says what to do in a transaction, once for blocking and async drivers alike."""


class Driver(ABC):
    can_use_inbox = True

    @abstractmethod
    def fetch(self, sql: str, values: tuple[bytes, ...]) -> Row: ...

    @abstractmethod
    def send_after_commit(self, submission: Submission[Any]) -> Statements: ...

    def run(self, plan: Plan) -> None:
        statements = plan(self)
        with suppress(StopIteration):
            statement = next(statements)
            while True:
                statement = statements.send(self.fetch(*statement))


class AsyncDriver(ABC):
    @abstractmethod
    async def run(self, plan: Plan) -> None: ...


async def arun(statements: Statements, fetch: Callable[[str, tuple[bytes, ...]], Awaitable[Row]]) -> None:
    with suppress(StopIteration):
        statement = next(statements)
        while True:
            statement = statements.send(await fetch(*statement))
