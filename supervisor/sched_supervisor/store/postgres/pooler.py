"""A pooler may lend a connection's server process to other clients between transactions. This finds out.

A pooler does not reveal its mode, so this compares the process ids that two clients are given. It sets, locks
and prepares nothing, because whatever it left behind would stay with the pooler's other clients.
"""

import select
from collections.abc import Callable
from contextlib import closing
from time import monotonic

import psycopg

_COMPARISONS = 8
"""One address may stand for several poolers, and only a client of the same one can be given our process."""
_SECONDS = 1.0
"""No comparison begins after this long."""


def is_shared(ours: psycopg.Connection, connect: Callable[[], psycopg.Connection], timeout: float) -> bool:
    """`connect` makes another connection to the same address. Raises psycopg.Error and TimeoutError."""
    process = _process(ours, timeout)
    if process == ours.info.backend_pid:  # A pooler makes up the id that it announces.
        return False
    if _process(ours, timeout) != process:
        return True
    deadline = monotonic() + _SECONDS
    for _ in range(_COMPARISONS):
        with closing(connect()) as other:
            _send_query(other)
            theirs = _receive(other, _SECONDS / 2)
            if _process(ours, timeout) != process:
                return True
            # A full pool serves its clients in order. So if the other waits even now, our process is our own.
            if (theirs or _receive(other, _SECONDS / 2)) == process:
                return True
        if monotonic() > deadline:
            break
    return False


def _process(connection: psycopg.Connection, timeout: float) -> int:
    _send_query(connection)
    if (process := _receive(connection, timeout)) is None:
        raise TimeoutError(f"no answer for {timeout:.0f} s")
    return process


def _send_query(connection: psycopg.Connection) -> None:
    """A cursor would prepare a query that is repeated, and could not give up on a silent server."""
    connection.pgconn.send_query(b"SELECT pg_catalog.pg_backend_pid()")


def _receive(connection: psycopg.Connection, timeout: float) -> int | None:
    """None if it has yet to come."""
    link = connection.pgconn
    poll = select.poll()
    poll.register(link.socket, select.POLLIN)
    process = None
    while True:
        while link.is_busy():
            if not poll.poll(timeout * 1000):
                return None
            link.consume_input()
        if (result := link.get_result()) is None:
            return process
        if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
            raise psycopg.errors.error_from_result(result)
        process = int(result.get_value(0, 0) or 0)
