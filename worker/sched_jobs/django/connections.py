"""Treats each attempt as Django treats a request: it meets no stale connection, and leaves none."""

from collections.abc import Awaitable, Callable, Iterator
from functools import wraps
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import close_old_connections, connections, reset_queries
from django.db.transaction import TransactionManagementError

from .transactions import in_transaction, open_transactions


def fresh_connections() -> Iterator[None]:
    """An `around_run` hook."""
    if in_transaction():  # that of a test, which closing would break
        yield
        return
    reset_queries()
    close_old_connections()
    try:
        yield
    finally:
        abandoned = _drop_open_transactions()
        close_old_connections()
    if abandoned:
        raise TransactionManagementError(
            f"the job left atomic() open on the database {abandoned[0]!r}, so its writes were rolled back"
        )


def _drop_open_transactions() -> list[str]:
    """Or every later attempt would find itself inside them, and its enqueues would wait for ever."""
    abandoned = open_transactions()
    for connection in abandoned:
        connection.close()
        del connections[connection.alias]
    return [connection.alias for connection in abandoned]


def with_own_connections(function: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """An async job queries on another thread. It gets its own, so that closing disturbs no other attempt."""

    @wraps(function)
    async def attempt(*args: Any, **kwargs: Any) -> Any:
        async with ThreadSensitiveContext():
            try:
                return await function(*args, **kwargs)
            finally:
                await sync_to_async(connections.close_all)()

    return attempt
