"""Each attempt is treated as Django treats a request: it meets no stale connection, and leaves none."""

import gc
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from contextvars import Context, ContextVar
from typing import Any, TypeVar

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import close_old_connections, connections, reset_queries
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError

from sched_jobs.client.django_transactions import thread_connections
from sched_jobs.isolation import django_is_testing

T = TypeVar("T")

_lent: ContextVar[Sequence[BaseDatabaseWrapper]] = ContextVar("lent", default=())


class LeakGuard:
    """The guard rolls back each `atomic()` that its block has left open, or later jobs would be inside it.

    The block then fails, unless it already has.
    """

    def __init__(self) -> None:
        self._depths: dict[str, int] = {}

    def __enter__(self) -> None:
        self._depths = {each.alias: len(each.atomic_blocks) for each in _in_atomic()}

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        depths = self._depths
        leaky = [each for each in _in_atomic() if len(each.atomic_blocks) > depths.get(each.alias, 0)]
        if not leaky:
            return
        gc.collect()  # Else a generator that was dropped inside one would end another job's transaction.
        for connection in leaky:
            while len(connection.atomic_blocks) > depths.get(connection.alias, 0):
                connection.needs_rollback = True
                connection.atomic_blocks[-1].__exit__(None, None, None)
        if not failure:
            alias = leaky[0].alias
            raise TransactionManagementError(
                f"the job left atomic() open on the database {alias!r}, so its writes were rolled back"
            )

    async def __aenter__(self) -> None:
        await sync_to_async(self.__enter__)()

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        await sync_to_async(self.__exit__)(failure)


def fresh_connections() -> ExitStack:
    """This `around_run` hook closes stale connections before and after the attempt."""
    with ExitStack() as stack:
        if not (_in_atomic() or django_is_testing()):  # Else they are a test's, which closing would break.
            reset_queries()
            close_old_connections()
            stack.callback(close_old_connections)
        stack.enter_context(LeakGuard())
        return stack.pop_all()


async def with_own_connections(work: Awaitable[Any]) -> Any:
    """An async job queries on another thread. It gets its own, so that closing disturbs no other attempt."""
    async with ThreadSensitiveContext():
        guard = LeakGuard()
        if _lent.get():  # Else entering it would hold a thread for a job that never queries.
            await sync_to_async(_borrow)(guard)
        failure: type[BaseException] | None = None
        try:
            return await work
        except BaseException as error:
            failure = type(error)
            raise
        finally:
            await sync_to_async(_leave_thread)(guard, failure)


def lending_transactions(wait: Callable[[], T]) -> T:
    """Start a test's async job and wait for it. It sees the test's uncommitted data."""
    context = Context()  # That of an async test would send the job's queries to this thread, which waits.
    with ExitStack() as stack:
        context.run(_lent.set, _in_atomic())
        for connection in context[_lent]:
            connection.inc_thread_sharing()
            stack.callback(connection.dec_thread_sharing)
        return context.run(wait)


def _borrow(guard: LeakGuard) -> None:
    for connection in _lent.get():
        connections[connection.alias] = connection
    guard.__enter__()


def _leave_thread(guard: LeakGuard, failure: type[BaseException] | None) -> None:
    try:
        guard.__exit__(failure)
    finally:
        for connection in _lent.get():
            del connections[connection.alias]
        connections.close_all()


def _in_atomic() -> list[BaseDatabaseWrapper]:
    return [connection for connection in thread_connections() if connection.in_atomic_block]
