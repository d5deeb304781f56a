"""A template closes the idle connections of the libraries that are known to open new ones by themselves."""

import sys
from contextlib import suppress

from .objects import instances_of


def close_idle_connections() -> None:
    for close in _close_django, _close_sqlalchemy, _close_urllib3:
        with suppress(Exception):  # What stays open is refused, by its name.
            close()


def _close_django() -> None:
    for connection in instances_of("django.db.backends.base.base", "BaseDatabaseWrapper"):
        if connection.connection is not None and not connection.in_atomic_block:
            connection.close()
        if connection.alias in getattr(connection, "_connection_pools", ()):
            connection.close_pool()


def _close_sqlalchemy() -> None:
    for engine in instances_of("sqlalchemy.engine", "Engine"):
        # The other pools hold databases in memory, which would be lost. An async driver needs its loop.
        if type(engine.pool) is sys.modules["sqlalchemy.pool"].QueuePool and not _is_in_memory(engine.url):
            engine.dispose()


def _is_in_memory(url: object) -> bool:
    return str(url).startswith("sqlite") and (str(url).endswith("://") or "memory" in str(url))


def _close_urllib3() -> None:
    """requests, botocore, Sentry and OpenTelemetry's exporters all keep their connections here."""
    for manager in instances_of("urllib3", "PoolManager"):
        manager.clear()
