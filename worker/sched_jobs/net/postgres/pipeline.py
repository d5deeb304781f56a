"""A pipeline is one connection to PostgreSQL, which sends any number of statements in one round trip.

It drives libpq itself: psycopg's cursors cost several times as much for each statement, and cannot give up
on a server that has gone silent.
"""

import select
import struct
from collections.abc import Collection, Sequence
from itertools import count
from typing import Any

import msgspec
import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.postgres import types

Row = tuple[Any, ...]
Statement = tuple[str, Sequence[Any]]
"""SQL with placeholders such as $1, and their values."""

_TEXT = 0
_BINARY = 1
_ARRAY_HEAD = struct.Struct("!iiIii")  # dimensions, flags, element type, length, first index
_length = struct.Struct("!i").pack
_NULL = _length(-1)
_ELEMENT: dict[type, int] = {bytes: types["bytea"].oid, str: types["text"].oid}


class Pipeline:
    def __init__(self, connection: psycopg.Connection, prepares: bool) -> None:
        """Prepared statements stay in the session, which a pooler may give to another client."""
        self._connection = connection
        self._link = connection.pgconn
        self._link.enter_pipeline_mode()
        self._loader = Transformer(connection)
        self._prepares = prepares
        self._prepared: dict[str, bytes] = {}
        self._numbers = count()

    @property
    def is_open(self) -> bool:
        return not self._connection.closed

    @property
    def in_transaction(self) -> bool:
        return self.is_open and self._link.transaction_status != pq.TransactionStatus.IDLE

    @property
    def has_input(self) -> bool:
        return self._poll(select.POLLIN, 0)

    def fileno(self) -> int:
        return self._link.socket

    def execute(self, statements: list[Statement], timeout: float) -> list[pq.abc.PGresult]:
        """Raises psycopg.Error or OSError. Unless a statement has failed, the connection is then closed."""
        fresh: dict[str, bytes] = {}
        try:
            self._send(statements, fresh)
            results = self._receive(timeout)
        except BaseException:
            self.close()  # Nobody knows how far the exchange came.
            raise
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
        self._prepared |= fresh
        return results

    def rows(self, result: pq.abc.PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def close(self) -> None:
        self._connection.close()

    def _send(self, statements: list[Statement], fresh: dict[str, bytes]) -> None:
        for sql, values in statements:
            pairs = list(map(dump, values))
            # psycopg 3.2 takes only lists.
            dumped = [data for data, _ in pairs]
            formats = [form for _, form in pairs]
            if not self._prepares:
                self._link.send_query_params(sql.encode(), dumped, None, formats, pq.Format.BINARY)
                continue
            name = self._prepared.get(sql) or fresh.get(sql)
            if name is None:
                name = fresh[sql] = b"s%d" % next(self._numbers)
                self._link.send_prepare(name, sql.encode())
            self._link.send_query_prepared(name, dumped, formats, pq.Format.BINARY)
        self._link.pipeline_sync()

    def _receive(self, timeout: float) -> list[pq.abc.PGresult]:
        link = self._link
        results: list[pq.abc.PGresult] = []
        while link.flush():
            self._wait(select.POLLIN | select.POLLOUT, timeout)
        while True:
            while link.is_busy():
                self._wait(select.POLLIN, timeout)
            if result := link.get_result():
                if result.status == pq.ExecStatus.PIPELINE_SYNC:
                    return results
                results.append(result)
            elif link.status != pq.ConnStatus.OK:
                raise ConnectionError(link.get_error_message())

    def _wait(self, events: int, timeout: float) -> None:
        if not self._poll(events, timeout):
            raise TimeoutError(f"no answer for {timeout:.0f} s")
        self._link.consume_input()

    def _poll(self, events: int, timeout: float) -> bool:
        poll = select.poll()
        poll.register(self.fileno(), events)
        return bool(poll.poll(timeout * 1000))


def dump(value: Any) -> tuple[bytes | None, int]:
    """The value, and its format."""
    if isinstance(value, str):
        return _text(value), _BINARY
    if isinstance(value, int | float):
        return repr(value).encode(), _TEXT
    if value is None or isinstance(value, bytes):
        return value, _BINARY
    return _array(list(value))


def _array(values: Collection[Any]) -> tuple[bytes, int]:
    kind = next((type(value) for value in values if value is not None), None)
    if kind not in _ELEMENT:
        # Numbers, flags and nulls are written as in JSON.
        return b"{%b}" % msgspec.json.encode(values)[1:-1], _TEXT
    if kind is str:
        values = [value if value is None else _text(value) for value in values]
    elements = [_NULL if value is None else _length(len(value)) + value for value in values]
    return _ARRAY_HEAD.pack(1, 1, _ELEMENT[kind], len(values), 1) + b"".join(elements), _BINARY


def _text(text: str) -> bytes:
    """PostgreSQL's text cannot hold a NUL."""
    return text.replace("\0", r"\x00").encode(errors="backslashreplace")
