"""Inside Django's `atomic()`, an enqueue is held back until the data that it refers to is committed."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from django.db.backends.base.base import BaseDatabaseWrapper


def in_transaction() -> bool:
    """Whether this thread is inside `atomic()`. It costs one look-up in a process without Django."""
    return "django.db" in sys.modules and bool(open_transactions())


def after_commit(action: Callable[[], object]) -> None:
    """Act once every transaction that this thread has open is committed, and never if one is rolled back."""
    waiting = open_transactions()

    def committed() -> None:
        waiting.pop()
        if not waiting:
            action()

    for connection in waiting:
        connection.on_commit(committed)


def open_transactions() -> "list[BaseDatabaseWrapper]":
    from django.conf import settings
    from django.db import connections

    if not settings.configured:
        return []
    return [connection for connection in connections.all(initialized_only=True) if connection.in_atomic_block]
