"""Applications enqueue into the inbox inside their own transactions, and the leader empties it."""

import logging
import selectors
from bisect import bisect_left
from itertools import accumulate

import psycopg

from sched_jobs.inbox.postgres import CHANNEL
from sched_protocol.limits import MIB
from sched_protocol.requests import Enqueue
from sched_protocol.wire import Unreadable, decode_request
from sched_supervisor.core.store import StoreError
from sched_supervisor.store.database import Database

from .address import Address, lost

_CHUNK = 200
_CHUNK_BYTES = MIB
_CHUNK_LOOK_UPS = 25
"""A request with a unique key or with parents costs round trips of its own, so a chunk has few."""

_log = logging.getLogger(__name__)


class InboxTable:
    """This reads the inbox. Its descriptor is readable after a NOTIFY, and outlives each connection."""

    def __init__(self, database: Database, address: Address) -> None:
        self._database = database
        self._address = address
        self._selector = selectors.DefaultSelector()
        self._listener: psycopg.Connection | None = None
        self.fd = self._selector.fileno()

    def listen(self) -> None:
        self.disconnect()
        self._listener = self._address.connect()
        self._socket = self._selector.register(self._listener.fileno(), selectors.EVENT_READ).fd
        try:
            self._listener.execute(f"SET idle_session_timeout = 0; LISTEN {CHANNEL}")
        except psycopg.Error as error:
            raise self._lost(error) from None

    def take(self) -> list[tuple[bytes, Enqueue]]:
        """If more requests are left, it sends itself a NOTIFY with the commit."""
        self._drain()
        database = self._database
        oldest = "SELECT token, length(request) FROM inbox WHERE refusal IS NULL ORDER BY token LIMIT ?"
        if not (waiting := database.read(oldest, _CHUNK + 1)):
            return []
        fitting = bisect_left(list(accumulate(size for _, size in waiting)), _CHUNK_BYTES) + 1
        ids = [request_id for request_id, _ in waiting[: min(fitting, _CHUNK)]]
        rows = database.read("SELECT token, request FROM inbox WHERE token IN ? ORDER BY token", ids)
        requests: list[tuple[bytes, Enqueue]] = []
        read = look_ups = 0
        for request_id, message in rows:
            read += 1
            try:
                request = _enqueue(message)
            except Unreadable as error:
                _log.warning("A request stays in the store's inbox, as it cannot be read: %s", error)
                database.write("UPDATE inbox SET refusal = ? WHERE token = ?", str(error), request_id)
                continue
            requests.append((request_id, request))
            look_ups += bool(request.options.unique or request.options.after)
            if look_ups == _CHUNK_LOOK_UPS:
                break
        if read < len(waiting):
            database.write(f"NOTIFY {CHANNEL}")
        database.write("DELETE FROM inbox WHERE token IN ?", [request_id for request_id, _ in requests])
        return requests

    def disconnect(self) -> None:
        """During a store error nobody empties the inbox, so the descriptor would stay readable."""
        if self._listener is not None:
            self._selector.unregister(self._socket)
            self._listener.close()
            self._listener = None

    def close(self) -> None:
        self.disconnect()
        self._selector.close()

    def _drain(self) -> None:
        if self._listener is not None:
            try:
                self._listener.pgconn.consume_input()
                while self._listener.pgconn.notifies():
                    pass
            except psycopg.Error as error:
                raise self._lost(error) from None

    def _lost(self, error: psycopg.Error) -> StoreError:
        self.disconnect()
        return lost(self._address.label, error)


def _enqueue(message: bytes) -> Enqueue:
    request_id, request = decode_request(message)
    if not isinstance(request, Enqueue):
        raise Unreadable(request_id, "it is not an enqueue")
    return request
