"""The disk is the real SQLite database, in memory, and can fail at a chosen step of a turn."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sched_supervisor.core.store import Room
from sched_supervisor.store import Store, StoreError
from sched_supervisor.store.location import MEMORY
from sched_supervisor.store.sqlite.database import Sqlite

from .workflows import SPECS
from .world import World

_RESERVE = 2**20


class Killed(BaseException):
    """No handler in the supervisor sees it, as none sees a SIGKILL."""


class Disk(Sqlite):
    def __init__(self, world: World) -> None:
        super().__init__(MEMORY)
        self._world = world
        self._live = self.has_written = False
        self._fault: tuple[int, BaseException] | None = None
        self.full_until = self.short_until = 0.0
        """Until the first it refuses every write, and until the second it has only its reserve."""

    def fail_soon(self, error: BaseException) -> None:
        """Raise it at one of the next few statements, or just before or after a commit."""
        self._fault = self._world.random.randrange(30), error

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Faults strike the supervisor, and spare the checks that read the same database."""
        self._live = self._world.stormy
        try:
            yield
        finally:
            self._live = False

    def open_store(self) -> Store:
        """It prunes only workflows and their steps, as the other checks need the whole history."""
        store = Store(self)
        finished = store.search.finished
        store.search.finished = lambda job, *rest: finished(job, *rest) if job in SPECS else []
        store.room = lambda _: Room(0, _RESERVE) if self._world.monotonic < self.short_until else None
        return store

    def read(self, sql: str, *values: Any) -> list[tuple]:
        self._step("at a read")
        return super().read(sql, *values)

    def commit(self) -> None:
        if self.has_written:
            self._step("before a commit")
        super().commit()
        if self.has_written:
            self.has_written = False
            self._step("after a commit")

    def rollback(self) -> None:
        self.has_written = False
        super().rollback()

    def _write(self, *statement: Any) -> None:
        if self._live and self._world.monotonic < self.full_until:
            self._world.record("write refused")
            raise StoreError("the disk is full")
        self._step("at a write")
        self.has_written = True
        super()._write(*statement)

    def _step(self, where: str) -> None:
        if self._live and self._fault:
            steps, error = self._fault
            self._fault = (steps - 1, error) if steps else None
            if not steps:
                self._world.record(f"{'killed' if isinstance(error, Killed) else 'store failed'} {where}")
                raise error
