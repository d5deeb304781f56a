"""Treats each attempt as Django treats a request: it meets no stale connection, and leaves none."""

import gc
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import close_old_connections, connections, reset_queries
from django.db.transaction import TransactionManagementError

from .transactions import open_transactions


def fresh_connections() -> Iterator[None]:
    """An `around_run` hook."""
    in_test = bool(open_transactions())  # closing would break a test's transaction
    if not in_test:
        reset_queries()
        close_old_connections()
    try:
        with no_transaction_left_open():
            yield
    finally:
        if not in_test:
            close_old_connections()


@contextmanager
def no_transaction_left_open() -> Iterator[None]:
    depths = {connection.alias: len(connection.atomic_blocks) for connection in open_transactions()}
    try:
        yield
    finally:
        leak = _roll_back_beyond(depths)
    if leak:
        raise leak


def with_own_connections(function: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """An async job queries on another thread. It gets its own, so that closing disturbs no other attempt."""

    @wraps(function)
    async def attempt(*args: Any, **kwargs: Any) -> Any:
        async with ThreadSensitiveContext():
            try:
                result = await function(*args, **kwargs)
            finally:
                leak = await sync_to_async(_close_all)()
        if leak:
            raise leak
        return result

    return attempt


def _close_all() -> TransactionManagementError | None:
    try:
        return _roll_back_beyond({})
    finally:
        connections.close_all()


def _roll_back_beyond(depths: Mapping[str, int]) -> TransactionManagementError | None:
    """End each `atomic()` that a job has left open, or later jobs would find themselves inside it."""
    leaky = [each for each in open_transactions() if len(each.atomic_blocks) > depths.get(each.alias, 0)]
    if not leaky:
        return None
    gc.collect()  # or a generator that was dropped inside one would end another job's transaction
    for connection in leaky:
        while len(connection.atomic_blocks) > depths.get(connection.alias, 0):
            connection.needs_rollback = True
            connection.atomic_blocks[-1].__exit__(None, None, None)
    return TransactionManagementError(
        f"the job left atomic() open on the database {leaky[0].alias!r}, so its writes were rolled back"
    )
