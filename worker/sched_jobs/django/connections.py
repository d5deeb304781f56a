"""Treats each attempt as Django treats a request: it meets no stale connection, and leaves none."""

from collections.abc import Awaitable, Callable, Iterator
from functools import wraps
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import close_old_connections, connections, reset_queries

from .transactions import in_transaction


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
        close_old_connections()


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
