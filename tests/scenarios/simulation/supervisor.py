"""This supervisor drives the real engine as the server does, and starts it again after each death."""

from collections.abc import Callable
from itertools import count
from math import inf
from random import Random

from sched_protocol.jobs import JobSpec
from sched_supervisor.core.core import Settings
from sched_supervisor.engine import Engine, Identity, TurnInput, TurnResult
from sched_supervisor.store import StoreError

from . import calendars, promises, shared_limits, tenants
from .crash_loops import CrashLoop
from .disk import Disk, Killed
from .fairness import Fairness
from .inbox import Inbox
from .observer import Observer
from .pool import Folder, Pool, RemotePool
from .workflow_rows import WorkflowRows
from .world import LEASE, World

_SHORTEST_SLEEP = 0.001


class Supervisor:
    def __init__(
        self, world: World, observer: Observer, deployed: Callable[[], list[JobSpec]], settings: Settings
    ) -> None:
        self._world = world
        self._observer = observer
        self._deployed = deployed
        self._settings = settings
        self.disk = Disk(world)
        self.inbox = Inbox(world)
        self.workflow_rows = WorkflowRows(self.disk, observer)
        self._folder = Folder()
        self._fairness = Fairness(world)
        self._crash_loop = CrashLoop(world)
        self.engine: Engine | None = None
        self.pool: Pool | None = None
        self.remotes: dict[str, RemotePool] = {}
        self._incarnations = count(1)
        self._events: list[TurnInput] = []
        self._wake_at = inf
        self._start()

    def deliver(self, event: TurnInput) -> None:
        if self.engine:
            self._events.append(event)
            self._wake(self._world.random.choice((0.0, 0.0, 0.003)))

    def kill(self, power_cut: bool = False) -> None:
        if not (self.engine and self.pool):
            return
        self._world.record("power cut" if power_cut else "supervisor died")
        self.engine = None
        self._events = []
        self._wake_at = inf
        self.disk.rollback()
        self.workflow_rows.follow()
        self.pool.die()
        if power_cut:
            self.pool.lose_journals()
        promises.check_acknowledged(self.disk, self._observer)
        self._world.after(self._world.random.choice((0.01, 0.01, 0.5, 1.5 * LEASE)), self._start)

    def _start(self) -> None:
        world = self._world
        name = f"local.{next(self._incarnations)}"
        world.record("supervisor started", name)
        random = Random(world.random.random())
        self.engine = Engine(
            self.disk.open_store(),
            self._settings,
            Identity(1, "host", name),
            world.now,
            random,
            LEASE,
            self.inbox,
        )
        self.pool = Pool(world, self._observer, name, self._deployed, self.deliver, self._folder)

    def _wake(self, seconds: float) -> None:
        if (at := self._world.monotonic + seconds) < self._wake_at:
            self._wake_at = at
            self._world.after(seconds, self._turn, at)

    def _turn(self, at: float) -> None:
        if not self.engine or at != self._wake_at:
            return
        events = self._events
        self._events = []
        self._wake_at = inf
        try:
            with self.disk.in_use():
                result = self.engine.turn(events, self._world.now)
        except Killed:
            self.kill()
            return
        if result.failure and not isinstance(result.failure, StoreError):
            raise promises.Broken(
                f"the supervisor met a fault of its own: {result.failure!r}"
            ) from result.failure
        if not self.disk.has_written:  # A void turn is rolled back only later.
            self.workflow_rows.follow()
        wait = self.engine.wait(self._world.now)
        if not self.engine.state.store_error:
            promises.check_turn(self.disk, self._observer, self.engine.state.core, result, wait)
            tenants.check_turn(self.disk, self._observer, result, wait)
            shared_limits.check_turn(self.disk, self._observer, self.engine.state.core)
            calendars.check_turn(self.disk, self._world, result)
            self.workflow_rows.check_turn(self.engine.state.core, result, wait)
            self._fairness.check_turn(self.disk, self.engine.state.core, result)
            self._crash_loop.check_turn(self.disk, self.engine.state.core, result)
        self._send(result)
        self._wake(max(wait, _SHORTEST_SLEEP))

    def _send(self, result: TurnResult) -> None:
        for receive, reply in result.replies:
            self._world.transmit(receive, reply)
        for name, commands in result.commands:
            if remote := self.remotes.get(name):
                self._world.transmit(remote.receive, commands)
            elif self.pool and name == self.pool.name:
                self._world.after(0, self.pool.receive, commands)
