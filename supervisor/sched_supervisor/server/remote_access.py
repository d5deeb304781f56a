"""Keeps the gateway in step with the supervisor: whom it admits, and whether it says that it leads."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from sched_protocol.remote.messages import Leading, NotLeading
from sched_supervisor.engine import Engine
from sched_supervisor.store import StoreError
from sched_supervisor.store.location import postgres_url
from sched_supervisor.store.tables.keys import Keyring

from .blocking import BlockingCalls
from .config import Config
from .listeners.tcp import TcpListener
from .standby import Standby

if TYPE_CHECKING:
    from sched_supervisor.store.postgres.leadership import StandbyKeyReader


class RemoteAccess:
    def __init__(self, listener: TcpListener, config: Config, blocking: BlockingCalls) -> None:
        self.listener = listener
        self._lease = config.lease
        self._blocking = blocking
        self._terms = count()
        self._leadership = Leading(next(self._terms), self._lease)
        self._revision: int | None = None
        self._key_reader: StandbyKeyReader | None = None
        if url := postgres_url(config.store or ""):
            from sched_supervisor.store.postgres import leadership

            self._key_reader = leadership.StandbyKeyReader(url)

    def begin_term(self, engine: Engine) -> None:
        self._leadership = Leading(next(self._terms), self._lease)
        self._revision = None
        if self._key_reader:
            self._key_reader.close()
        self.follow(engine)

    def follow(self, engine: Engine) -> None:
        """Between turns, when what the store holds is committed."""
        if engine.keys.revision != self._revision and not engine.store_error:
            with suppress(StoreError):  # the engine will meet it too
                self._admit(engine.keys.keyring)
                self._revision = engine.keys.revision
        if engine.store_error and self._key_reader:  # another may have taken over by now
            self.listener.announce(NotLeading(str(engine.store_error).rstrip(".")))
        else:
            self.listener.announce(self._leadership)

    def stand_by(self, standby: Standby) -> None:
        self.listener.announce(NotLeading(standby.reason))
        if self._key_reader and standby.sees_leader:
            with suppress(StoreError):  # the keys that it knows will do until the next try
                self._admit(self._key_reader.keyring)

    def close(self) -> None:
        self.listener.close()
        if self._key_reader:
            self._key_reader.close()

    def _admit(self, read: Callable[[], Keyring]) -> None:
        with self._blocking:
            keyring = read()
        self.listener.admit(keyring)
