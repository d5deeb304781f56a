"""One connection to PostgreSQL, on which statements are gathered and sent in one round trip.

It drives libpq's pipeline itself: psycopg's cursors cost several times as much for each statement, and
cannot give up on a server that has gone silent.
"""

import select
from collections.abc import Sequence
from itertools import count
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from sched_supervisor.core.store import DiskFull, StoreError
from sched_supervisor.store.database import NotLeader, Row

from .address import Address, first_line
from .values import dump

DEPOSED = "SD001"
"""The SQLSTATE of a write under an old epoch."""

_PATIENCE = 60.0
_PASSING = ("08", "25P03", "25006", "40", "55P03", "57")
"""Lost connections, timeouts, deadlocks, shutdowns, and a primary that has become a replica."""


class Session:
    def __init__(self, address: Address) -> None:
        self._label = address.label
        self._connection = address.connect()
        self._link = self._connection.pgconn
        self._link.enter_pipeline_mode()
        self._loader = Transformer(self._connection)
        self._prepared: dict[str, bytes] = {}
        self._numbers = count()
        self.held: list[tuple[str, Sequence[Any]]] = []
        """Statements that go out ahead of the next one that is run."""

    @property
    def is_open(self) -> bool:
        return not self._connection.closed

    @property
    def in_transaction(self) -> bool:
        return self.is_open and self._link.transaction_status != pq.TransactionStatus.IDLE

    def run(self, sql: str, *values: Any, patience: float = _PATIENCE) -> list[Row]:
        statements, self.held = [*self.held, (sql, values)], []
        fresh: dict[str, bytes] = {}
        try:
            self._send(statements, fresh)
            results = self._receive(patience)
        except BaseException as error:
            self.close()  # there is no telling how far the exchange came
            if isinstance(error, psycopg.Error | OSError):
                raise StoreError(f"Lost the connection to {self._label}: {first_line(error)}", True) from None
            raise
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise self._failure(result)
        self._prepared |= fresh
        last = results[-1]
        if not last.ntuples:
            return []
        self._loader.set_pgresult(last)
        return self._loader.load_rows(0, last.ntuples, tuple)

    def close(self) -> None:
        self._connection.close()

    def _send(self, statements: list[tuple[str, Sequence[Any]]], fresh: dict[str, bytes]) -> None:
        for sql, values in statements:
            name = self._prepared.get(sql) or fresh.get(sql)
            if name is None:
                name = fresh[sql] = b"s%d" % next(self._numbers)
                self._link.send_prepare(name, sql.encode())
            pairs = list(map(dump, values))
            # psycopg 3.2 takes only lists.
            dumped, formats = [data for data, _ in pairs], [form for _, form in pairs]
            self._link.send_query_prepared(name, dumped, formats, pq.Format.BINARY)
        self._link.pipeline_sync()

    def _receive(self, patience: float) -> list[pq.abc.PGresult]:
        link = self._link
        results: list[pq.abc.PGresult] = []
        while link.flush():
            self._wait(select.POLLIN | select.POLLOUT, patience)
        while True:
            while link.is_busy():
                self._wait(select.POLLIN, patience)
            if result := link.get_result():
                if result.status == pq.ExecStatus.PIPELINE_SYNC:
                    return results
                results.append(result)
            elif link.status != pq.ConnStatus.OK:
                raise ConnectionError(link.get_error_message())

    def _wait(self, events: int, patience: float) -> None:
        poll = select.poll()
        poll.register(self._link.socket, events)
        if not poll.poll(patience * 1000):
            raise TimeoutError(f"no answer for {patience:.0f} s")
        self._link.consume_input()

    def _failure(self, result: pq.abc.PGresult) -> StoreError:
        error = psycopg.errors.error_from_result(result)
        if error.sqlstate == DEPOSED:
            return deposed(self._label)
        passing = (error.sqlstate or "08").startswith(_PASSING)
        kind = DiskFull if isinstance(error, psycopg.errors.DiskFull) else StoreError
        return kind(f"The store {self._label} cannot be used: {first_line(error)}.", passing)


def deposed(label: str) -> NotLeader:
    return NotLeader(f"Another supervisor has taken over the store {label}.")
