"""A standby's view of a PostgreSQL store that another supervisor leads."""

from sched_jobs.client.transactional import SCHEMA
from sched_supervisor.store.tables.keys import Keyring, read_keyring

from .address import SILENCE, Address
from .session import Session


class Onlooker:
    def __init__(self, url: str) -> None:
        self._address = Address(url)
        self._session: Session | None = None

    def keyring(self) -> Keyring:
        """Raises StoreError."""
        if self._session is None or not self._session.is_open:
            self._session = Session(self._address)
            self._session.run(f"SET search_path = {SCHEMA}", patience=SILENCE)
        session = self._session
        return read_keyring(lambda sql: session.run(sql, patience=SILENCE))

    def close(self) -> None:
        if self._session:
            self._session.close()
