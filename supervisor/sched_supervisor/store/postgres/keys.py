"""The keys of a PostgreSQL store can be read and changed without the lead."""

from typing import Any

from sched_jobs.net.postgres.server import PEER_TIMEOUT
from sched_protocol.inbox.postgres import SCHEMA
from sched_protocol.requests import AddKey, ListKeys, RevokeKey
from sched_supervisor.core.store import StoreError
from sched_supervisor.store import schema
from sched_supervisor.store.database import Row
from sched_supervisor.store.tables.keys import Keyring, KeyTables, read_keyring

from .address import Address
from .leadership import BEGIN_ALONE, create_store, has_store, read_format
from .session import Session, open_session, translate

KEYS_CHANNEL = "sched_keys"
"""A notification on it has the leader read the keys again."""


class KeyEditor:
    """`sched keys` uses it, and so disturbs no supervisor that leads or is starting. Raises StoreError."""

    def __init__(self, url: str) -> None:
        address = Address(url)
        self.label = address.label
        self._session = open_session(address)

    def has_store(self) -> bool:
        return has_store(self._session)

    def create_store(self) -> bool:
        """Returns whether there was none."""
        return create_store(self._session)

    def answer(self, request: AddKey | RevokeKey | ListKeys, now: float) -> Any:
        self._session.held += BEGIN_ALONE
        if read_format(self._session, self.label) < schema.FORMAT:  # Its leader would miss the change.
            raise StoreError(f"The store {self.label} is of an older release. Upgrade its supervisors first.")
        answer = KeyTables(self).answer(request, now)
        self.write(f"NOTIFY {KEYS_CHANNEL}")
        self._session.run("COMMIT")
        return answer

    def read(self, sql: str, *values: Any) -> list[Row]:
        return self._session.run(translate(sql), *values)

    def write(self, sql: str, *values: Any) -> None:
        self.read(sql, *values)

    def close(self) -> None:
        self._session.close()


class StandbyKeyReader:
    """A standby reads the keys too, so that it can admit peers."""

    def __init__(self, url: str) -> None:
        self._address = Address(url)
        self._session: Session | None = None

    def keyring(self) -> Keyring:
        """Raises StoreError."""
        if self._session is None or not self._session.is_open:
            self._session = Session(self._address)
            self._session.run(f"SET search_path = {SCHEMA}", timeout=PEER_TIMEOUT)
        session = self._session
        return read_keyring(lambda sql: session.run(sql, timeout=PEER_TIMEOUT))

    def close(self) -> None:
        if self._session:
            self._session.close()
