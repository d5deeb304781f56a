"""The TCP listener is kept in step with the supervisor: which keys it admits, and whether it leads."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count

from sched_protocol.remote.messages import Leading, NotLeading
from sched_supervisor.engine import EngineState
from sched_supervisor.store import StoreError
from sched_supervisor.store.location import postgres_url
from sched_supervisor.store.tables.keys import Keyring

from .blocking import BlockingCalls
from .config import Config
from .listeners.tcp import TcpListener
from .standby import Standby


class RemoteAccess:
    def __init__(self, listener: TcpListener, config: Config, blocking: BlockingCalls) -> None:
        self.listener = listener
        self._lease = config.lease
        self._blocking = blocking
        self._terms = count()
        self._leadership = Leading(next(self._terms), self._lease)
        self._revision: int | None = None
        self._key_reader = None
        if url := postgres_url(config.store or ""):
            from sched_supervisor.store.postgres.keys import StandbyKeyReader

            self._key_reader = StandbyKeyReader(url)

    def begin_term(self, state: EngineState) -> None:
        self._leadership = Leading(next(self._terms), self._lease)
        self._revision = None
        if self._key_reader:
            self._key_reader.close()
        self.follow(state)

    def follow(self, state: EngineState) -> None:
        """Call this between turns, when what the store holds is committed."""
        if (revision := state.keys.revision) != self._revision and not state.store_error:
            with suppress(StoreError):  # The engine will meet it too.
                self._admit(state.keys.keyring)
                self._revision = revision
        if state.store_error and self._key_reader:  # Another may have taken over by now.
            self.listener.announce(NotLeading(str(state.store_error).rstrip(".")))
        else:
            self.listener.announce(self._leadership)

    def stand_by(self, standby: Standby) -> None:
        self.listener.announce(NotLeading(standby.reason))
        if self._key_reader and standby.sees_leader:
            with suppress(StoreError):  # The keys that it knows will do until the next try.
                self._admit(self._key_reader.keyring)

    def close(self) -> None:
        self.listener.close()
        if self._key_reader:
            self._key_reader.close()

    def _admit(self, read: Callable[[], Keyring]) -> None:
        with self._blocking:
            keyring = read()
        self.listener.admit(keyring)
