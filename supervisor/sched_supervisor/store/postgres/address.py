"""An address connects to a PostgreSQL database that is fit to hold a store, and raises StoreError if not."""

from functools import partial

import psycopg

from sched_jobs.net.postgres.server import PEER_TIMEOUT, CannotConnect, Server, first_line
from sched_supervisor.core.store import StoreError

from .pooler import is_shared

_OLDEST_VERSION = 14  # It is the first with idle_session_timeout.


class Address:
    def __init__(self, url: str) -> None:
        try:
            self._server = Server(url, "sched-supervisor")
        except ValueError as error:
            raise StoreError(str(error)) from None
        self.url = self._server.conninfo
        self.label = self._server.label

    def connect(self) -> psycopg.Connection:
        """Nothing is set or locked on the connection yet."""
        try:
            return self._server.connect(self._connect)
        except CannotConnect as error:
            cause = f"Cannot connect to {self.label}: {error}"
            raise StoreError(cause, transient=not error.is_permanent) from None

    def _connect(self, conninfo: str) -> psycopg.Connection:
        connect = partial(psycopg.connect, conninfo, autocommit=True)
        connection = connect()
        try:
            self._check_server(connection.info)
            if is_shared(connection, connect, PEER_TIMEOUT):
                raise StoreError(
                    f"{self.label} is a pooler in transaction or statement mode, where a supervisor's lock"
                    " and settings would pass to other clients. Connect to PostgreSQL directly, or through"
                    " a pool in session mode."
                )
        except BaseException:
            connection.close()
            raise
        return connection

    def _check_server(self, server: psycopg.ConnectionInfo) -> None:
        version = server.server_version // 10_000
        encoding = server.parameter_status("server_encoding")
        if version < _OLDEST_VERSION or encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(
                f"{self.label} is PostgreSQL {version} with the encoding {encoding}."
                f" A store needs version {_OLDEST_VERSION} or later, and UTF8."
            )


def lost(label: str, error: Exception) -> StoreError:
    return StoreError(f"Lost the connection to {label}: {first_line(error)}", transient=True)
