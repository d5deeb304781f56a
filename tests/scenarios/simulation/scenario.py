"""Each seed plays a storm of work and faults, then a calm in which everything must finish unaided."""

from collections.abc import Callable
from itertools import count

from sched_supervisor.core.core import Settings
from sched_supervisor.store import StoreError
from sched_worker.pool.accounting.handle import WorkerHandle

from . import calendars, promises, shared_limits, tenants
from .broken import Broken, require
from .clients import Clients
from .disk import Killed
from .jobs import POISON, releases
from .observer import Observer
from .pool import Folder, Pool, RemotePool
from .supervisor import Supervisor
from .workflow_clients import WorkflowClients
from .workflows import SPECS
from .world import LEASE, World

_STORM_SECONDS = 20.0
_LONGEST_CALM = 180
_ENQUEUES = 30
_FAULTS = 30
_SEEDS_FOR_A_PLANTED_FAULT = 600
_WORKFLOWS = 8
_WORKFLOW_FAULTS = 8
_ENQUEUES_BESIDE_WORKFLOWS = 6
_BRIEF_HISTORY = Settings(keep_runs=2, keep_for=2.0)


class Scenario:
    def __init__(self, seed: int, with_workflows: bool | None = None) -> None:
        """By default, every fourth seed has workflows."""
        self.world = World(seed)
        self._observer = Observer(self.world)
        self._code, self._next_code = releases(self.world.random)
        self._has_workflows = seed % 4 == 3 if with_workflows is None else with_workflows
        if self._has_workflows:
            self._code += SPECS.values()
            self._next_code += SPECS.values()
        settings = _BRIEF_HISTORY if self._has_workflows else Settings()
        self._supervisor = Supervisor(self.world, self._observer, lambda: self._code, settings)
        self._clients = Clients(self.world, self._observer, self._supervisor.deliver, self._supervisor.inbox)
        self._remote: RemotePool | None = None
        self._remote_incarnations = count(1)
        self._clock_steps = 0

    def play(self) -> None:
        """Raises Broken if a promise is."""
        self._schedule_storm()
        self.world.run_for(_STORM_SECONDS)
        self.world.stormy = False
        self.world.record("calm")
        for _ in range(_LONGEST_CALM):
            self.world.run_for(1)
            if self._is_done():
                break
        engine = self._supervisor.engine
        disk = self._supervisor.disk
        assert engine
        left = promises.outstanding(disk, engine.state.core)
        require(
            self._is_done(),
            f"it never recovered: runs {left} and requests {self._clients.unanswered} are left",
        )
        promises.check_end(disk, self._observer, engine.state.core)
        tenants.check_end(disk, self._observer)
        shared_limits.check_end(self._observer)
        calendars.check_end(disk, self.world)
        self._supervisor.workflow_rows.check_end()

    def close(self) -> None:
        self._supervisor.disk.close()

    def _is_done(self) -> bool:
        engine = self._supervisor.engine
        if (
            not engine
            or engine.state.store_error
            or not engine.state.status().workers
            or not self._clients.are_done
        ):
            return False
        return engine.state.status().ready and not promises.outstanding(
            self._supervisor.disk, engine.state.core
        )

    def _schedule_storm(self) -> None:
        """Each seed draws its own few kinds of fault, so that some seeds have many of one kind."""
        world = self.world
        random = world.random
        clients = self._clients
        supervisor = self._supervisor
        kinds = [
            self._kill_worker,
            self._lie,
            supervisor.kill,
            lambda: supervisor.kill(power_cut=True),
            lambda: supervisor.disk.fail_soon(Killed()),
            lambda: supervisor.disk.fail_soon(StoreError("I/O error", transient=world.chance(0.5))),
            self._fill_disk,
            self._step_clock,
            self._deploy,
            clients.cancel,
            clients.retry,
            clients.pause_a_while,
            clients.pause_schedule_a_while,
            clients.burst,
            clients.crowd_the_shared_limits,
        ]
        if world.chance(0.6):
            self._start_remote()
            kinds += [self._cut_off_remote, self._start_remote]
        kinds = random.sample(kinds, random.randint(2, len(kinds)))
        clients.add_schedule()
        enqueues = self._moments(_ENQUEUES_BESIDE_WORKFLOWS if self._has_workflows else _ENQUEUES)
        for at in enqueues:
            world.after(at, clients.enqueue)
        if world.chance(0.25):
            world.after(random.choice(enqueues), clients.flood)
        if world.chance(0.2):
            world.after(random.choice(enqueues), clients.enqueue, POISON, 8)
        if not self._has_workflows:  # Their brief history could lose the parent before its retry.
            world.after(random.choice(enqueues), clients.follow_and_retry)
        if self._has_workflows:
            enqueues += self._schedule_workflows()
        self._schedule_faults(_FAULTS, kinds, enqueues)

    def _schedule_workflows(self) -> list[float]:
        clients = WorkflowClients(self._observer, self._clients, self._supervisor.workflow_rows)
        starts = self._moments(_WORKFLOWS)
        for at in starts:
            self.world.after(at, clients.start)
        kinds = [
            *[clients.cancel, clients.retry] * 3,
            clients.delete,
            clients.disturb_a_step,
            self._crowd_disk,
        ]
        self._schedule_faults(_WORKFLOW_FAULTS, kinds, starts)
        return starts

    def _schedule_faults(self, faults: int, kinds: list[Callable[[], None]], enqueues: list[float]) -> None:
        """They come close behind an enqueue, where there is most to lose."""
        random = self.world.random
        for _ in range(faults):
            delay = random.uniform(0, random.choice((0.002, 0.02, 1.0)))
            self.world.after(random.choice(enqueues) + delay, random.choice(kinds))

    def _moments(self, moments: int) -> list[float]:
        return [self.world.random.uniform(0, _STORM_SECONDS - 1) for _ in range(moments)]

    def _workers(self) -> list[tuple[Pool, WorkerHandle]]:
        """Return the busy workers, or all if none is busy."""
        pools = [pool for pool in (self._supervisor.pool, self._remote) if pool and pool.alive]
        workers = [(pool, handle) for pool in pools for handle in pool.handles.values()]
        return [(pool, handle) for pool, handle in workers if handle.assignments.held] or workers

    def _kill_worker(self) -> None:
        if workers := self._workers():
            self.world.record("worker killed")
            _, handle = self.world.random.choice(workers)
            handle.port.die("was killed from outside")

    def _lie(self) -> None:
        for pool, handle in self._workers():
            self.world.record("false report")
            pool.lie(handle)

    def _fill_disk(self) -> None:
        self._supervisor.disk.full_until = self.world.monotonic + self.world.random.uniform(0, 1.5 * LEASE)

    def _crowd_disk(self) -> None:
        self.world.record("disk short of room")
        self._supervisor.disk.short_until = self.world.monotonic + self.world.random.uniform(0, 1)

    def _step_clock(self) -> None:
        # In all, steps back stay under the minute after which a wildcard cron schedule repeats its slots.
        self._clock_steps += 1
        if self._clock_steps <= 3:
            step = self.world.random.choice((-15.0, -0.6, 0.6, 40.0))
            self.world.record("clock set back" if step < 0 else "clock set ahead", step)
            self.world.wall_offset += step

    def _deploy(self) -> None:
        self._code = self._next_code
        self._clients.reload()

    def _start_remote(self) -> None:
        if old := self._remote:
            self.world.record("remote pool killed")
            old.die()
        name = f"remote.{next(self._remote_incarnations)}"
        supervisor = self._supervisor
        folder = old.folder if old else Folder()
        self._remote = RemotePool(
            self.world, self._observer, name, lambda: self._code, supervisor.deliver, folder
        )
        supervisor.remotes[name] = self._remote

    def _cut_off_remote(self) -> None:
        assert self._remote
        self.world.record("remote pool cut off")
        self._remote.cut_off_until = self.world.monotonic + self.world.random.uniform(0, 2.5 * LEASE)


def simulate(seed: int, with_workflows: bool | None = None) -> World:
    scenario = Scenario(seed, with_workflows)
    try:
        scenario.play()
    except Exception as error:
        error.add_note(f"Replay it with: scripts/simulate --seed {seed}")
        raise
    finally:
        scenario.close()
    return scenario.world


def is_caught(complaint: str, known_seed: int, with_workflows: bool) -> bool:
    """The seed that is known to catch it goes first. After a change to the code, it may take another."""
    for seed in dict.fromkeys([known_seed, *range(_SEEDS_FOR_A_PLANTED_FAULT)]):
        try:
            simulate(seed, with_workflows)
        except Broken as broken:
            if complaint in str(broken):
                return True
    return False
