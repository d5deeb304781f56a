"""Keeps the gateway in step with the supervisor: whom it admits, and whether it says that it leads."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from sched_protocol.remote.messages import Leading, Waiting
from sched_supervisor.engine import Engine
from sched_supervisor.store import StoreError
from sched_supervisor.store.location import postgres_url
from sched_supervisor.store.tables.keys import Keyring

from .blocking import BlockingCalls
from .config import Config
from .listeners.tcp import Gateway
from .standby import Standby

if TYPE_CHECKING:
    from sched_supervisor.store.postgres.leadership import Onlooker


class Listening:
    def __init__(self, gateway: Gateway, config: Config, blocking: BlockingCalls) -> None:
        self.gateway, self._lease, self._blocking = gateway, config.lease, blocking
        self._terms = count()
        self._standing = Leading(next(self._terms), self._lease)
        self._revision: int | None = None
        self._onlooker: Onlooker | None = None
        if url := postgres_url(config.store or ""):
            from sched_supervisor.store.postgres import leadership

            self._onlooker = leadership.Onlooker(url)

    def begin_term(self, engine: Engine) -> None:
        self._standing, self._revision = Leading(next(self._terms), self._lease), None
        if self._onlooker:
            self._onlooker.close()
        self.follow(engine)

    def follow(self, engine: Engine) -> None:
        """Between turns, when what the store holds is committed."""
        if engine.keys.revision != self._revision and not engine.trouble:
            with suppress(StoreError):  # the engine will meet it too
                self._admit(engine.keys.keyring)
                self._revision = engine.keys.revision
        if engine.trouble and self._onlooker:  # another may have taken over by now
            self.gateway.announce(Waiting(str(engine.trouble).rstrip(".")))
        else:
            self.gateway.announce(self._standing)

    def stand_by(self, standby: Standby) -> None:
        self.gateway.announce(Waiting(standby.excuse))
        if self._onlooker and standby.sees_leader:
            with suppress(StoreError):  # the keys that it knows will do until the next try
                self._admit(self._onlooker.keyring)

    def close(self) -> None:
        self.gateway.close()
        if self._onlooker:
            self._onlooker.close()

    def _admit(self, read: Callable[[], Keyring]) -> None:
        with self._blocking:
            keyring = read()
        self.gateway.admit(keyring)
