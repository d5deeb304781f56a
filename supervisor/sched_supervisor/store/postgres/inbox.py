"""Applications enqueue into the inbox inside their own transactions, and the leader empties it."""

import selectors
from collections.abc import Collection, Mapping

import psycopg

from sched_protocol.inbox.postgres import CHANNEL
from sched_supervisor.core.store import StoreError
from sched_supervisor.store.database import Database, read_value
from sched_supervisor.store.inbox import Chunk, read_chunk

from .address import Address, lost


class InboxTable:
    """This reads the inbox. Its descriptor is readable after a NOTIFY, and outlives each connection."""

    is_in_store = True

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

    def read(self) -> Chunk:
        self._drain()
        return read_chunk(self._database.read)

    def remove(self, request_ids: Collection[bytes], refusals: Mapping[bytes, str] = {}) -> bool:
        self._database.write("DELETE FROM inbox WHERE token IN ?", list(request_ids))
        for request_id, refusal in refusals.items():
            self._database.write("UPDATE inbox SET refusal = ? WHERE token = ?", refusal, request_id)
        return True

    def refusal_of(self, request_id: bytes) -> str | None:
        return read_value(
            self._database, str, "SELECT coalesce(refusal, '') FROM inbox WHERE token = ?", request_id
        )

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
