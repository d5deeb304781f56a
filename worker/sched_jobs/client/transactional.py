"""An enqueue can join the application's PostgreSQL transaction, as a row that the leader later takes."""

import logging
from typing import Any

import psycopg
from psycopg.rows import TupleRow, tuple_row

from sched_jobs.inbox.postgres import CREATE_INBOX, PUT, SCHEMA
from sched_protocol.errors import InvalidRequest
from sched_protocol.requests import Enqueue
from sched_protocol.wire import Unreadable, decode_request, encode_request, new_request_id

_FIND_TABLES = f"SELECT to_regclass('{SCHEMA}.inbox') IS NOT NULL, to_regclass('{SCHEMA}.leader') IS NOT NULL"

_log = logging.getLogger("sched")


def put(connection: psycopg.Connection[Any], request: Enqueue) -> None:
    """The runs come to exist, and get their ids, only once the connection's transaction has committed."""
    _require(connection, psycopg.Connection)
    row = _row(request)
    # We make our own cursor, as the connection's may have other placeholders or rows.
    with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
        if _lacks_inbox(cursor.execute(_FIND_TABLES).fetchall()[0], connection):
            cursor.execute(CREATE_INBOX)
        cursor.execute(PUT, row)


async def aput(connection: psycopg.AsyncConnection[Any], request: Enqueue) -> None:
    _require(connection, psycopg.AsyncConnection)
    row = _row(request)
    async with psycopg.AsyncCursor(connection, row_factory=tuple_row) as cursor:
        await cursor.execute(_FIND_TABLES)
        if _lacks_inbox((await cursor.fetchall())[0], connection):
            await cursor.execute(CREATE_INBOX)
        await cursor.execute(PUT, row)


def _require(connection: object, kind: type) -> None:
    if not isinstance(connection, kind):
        given = f"{type(connection).__module__}.{type(connection).__name__}"
        raise TypeError(f"connection must be a psycopg.{kind.__name__} for this call, not a {given}")


def _row(request: Enqueue) -> tuple[bytes, bytes]:
    request_id = new_request_id()
    message = encode_request(request_id, request)
    try:
        decode_request(message)  # Nobody will be there to get the supervisor's refusal.
    except Unreadable as error:
        raise InvalidRequest(str(error)) from None
    return request_id, message


def _lacks_inbox(found: TupleRow, connection: psycopg.BaseConnection[Any]) -> bool:
    has_inbox, has_store = found
    if not has_store:
        _log.warning(
            "No supervisor has used the database %s yet. The run will wait there until one does.",
            connection.info.dbname,
        )
    return not has_inbox
