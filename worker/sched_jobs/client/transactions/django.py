"""This is the driver for Django's connections."""

from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from sched_jobs.client.django_transactions import after_commit
from sched_jobs.client.submission import Submission

from .driver import Driver, Row, Statements


class Django(Driver):
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.can_use_inbox = connection.vendor == "postgresql"

    def fetch(self, sql: str, values: tuple[bytes, ...]) -> Row:
        with self._connection.cursor() as cursor:
            cursor.execute(sql, values or None)
            row: Row = cursor.fetchone()
            return row

    def send_after_commit(self, submission: Submission[Any]) -> Statements:
        after_commit(submission.release, only=self._connection)
        yield from ()


def driver_of(connection: object, cls: type) -> Django | None:
    return Django(connection) if cls in (BaseDatabaseWrapper, ConnectionProxy) else None
