"""The in-process engine has a pool of its own, and a clock that its owner moves."""

import os
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from math import inf, nextafter
from random import Random

from sched_protocol.pool.messages import JobsDefined, Outcome, PoolEvent, Task
from sched_protocol.pool.session import PoolSession
from sched_protocol.records import RunStatus
from sched_supervisor.core.clock import Now
from sched_supervisor.core.core import Settings
from sched_supervisor.core.model import CODE_SCHEDULE
from sched_supervisor.core.queries import run_views
from sched_supervisor.core.stages import UNFINISHED
from sched_supervisor.core.state.catalog import Catalog
from sched_supervisor.engine import Engine, Identity, IncomingRequest, TurnInput, TurnResult
from sched_supervisor.store import Store, StoreError

from .pool import InProcessPool


class InProcessEngine:
    """This drives the engine inside the caller's process. Any thread may call it.

    `workers` says how many tasks each takes at a time, by its role. `on_turn` is given each turn result.
    With `hold_slots`, slots fire only in `fire_due`.
    """

    def __init__(
        self,
        store: Store,
        settings: Settings,
        wall: float,
        random: Random,
        workers: Mapping[str, int] | None = None,
        on_turn: Callable[[TurnResult], None] = lambda result: None,
        hold_slots: bool = False,
    ) -> None:
        self.close = weakref.finalize(self, store.close)
        self.close.atexit = False  # A daemon thread may use the store to the last.
        self.now = Now(wall, wall)
        self.pool = InProcessPool(wall)
        for role, places in (workers or {}).items():
            self.pool.add_worker(role, places)
        self._lock = threading.RLock()
        self._on_turn = on_turn
        self._hold_slots = hold_slots
        identity = Identity(os.getpid(), socket.gethostname(), self.pool.name)
        self._engine = Engine(store, settings._replace(batch_runs=1), identity, self.now, random)
        self._session = PoolSession(self.pool.name, self.pool.snapshot, self._engine.state.pools.incarnation)

    @property
    def catalog(self) -> Catalog:
        """The known jobs and the pauses, for reading only. A store error replaces the object."""
        return self._engine.state.core.catalog

    def running_count(self) -> int:
        return sum(1 for _ in self._engine.state.core.workers.running())

    def has_active_run(self, job: str) -> bool:
        return self._engine.state.core.store.runs.counts.count(job, {"ready", "running"}) > 0

    def run_status(self, run: int) -> RunStatus:
        with self._lock:
            return run_views.run_status(self._engine.state.core, run)

    def is_unfinished(self, run: int) -> bool:
        with self._lock:
            return self._engine.state.core.store.runs.stages([run]).get(run) in UNFINISHED

    def end_lingering(self) -> bool:
        """Wake the workflows that have their answer, and linger for more of a fan-out. False if none does."""
        with self._lock:
            core = self._engine.state.core
            timed = core.store.workflows.due(inf, sys.maxsize)
            lingering = [record for record in timed if record.wait and record.wait.is_answered]
            for record in lingering:
                record.wake_at = self.now.wall
            core.workflow_logs.save(lingering)
            return bool(lingering)

    def offer(self, jobs: Iterable[str], *definitions: JobsDefined) -> None:
        """From the next turn, the workers have these jobs, and these definitions hold."""
        with self._lock:
            self.pool.events += definitions
            self.pool.offer(jobs)

    def restart_schedule(self, job: str, definition: JobsDefined) -> None:
        """Drop the state of the job's own schedule, unrecorded. The next turn defines it afresh."""
        with self._lock:
            self._engine.state.core.store.schedules.remove(job, CODE_SCHEDULE)
            self.pool.events.append(definition)

    def move_to(self, wall: float) -> None:
        """Going forward is time that passes. Going back is a clock that is set back."""
        with self._lock:
            self.now = Now(wall, self.now.monotonic + max(wall - self.now.wall, 0.0))

    def next_event(self) -> float:
        """When the engine next has something to do, on the wall clock."""
        with self._lock:
            wall = self.now.wall
            wait = self._engine.wait(self.now)
            return max(wall + wait, nextafter(wall, inf)) if wait else wall

    def send(self, *events: PoolEvent) -> None:
        with self._lock:
            self.pool.events += events
            self.turn()

    def end(self, outcome: Outcome) -> None:
        with self._lock:
            self.pool.end(outcome)
            self.turn()

    def take(self) -> list[Task]:
        """Dispatch, and return the tasks of the workers that had room."""
        with self._lock:
            self.turn(dispatch=True)
            while self._engine.state.core.dispatcher.has_more and not self._engine.state.stopping:
                self.turn(dispatch=True)
            return self.pool.take()

    def fire_due(self) -> None:
        """Fire every slot that is due, however many turns that takes."""
        with self._lock:
            self.turn(fire=True)
            while self._engine.state.core.has_more or self._has_due_slots():
                self.turn(fire=True)

    def turn(self, *requests: IncomingRequest, dispatch: bool = False, fire: bool = False) -> None:
        """Each request's `reply_to` is a function, which gets the reply in this turn or a later one."""
        with self._lock:
            self._turn([*requests], dispatch, fire)
            while self._session.has_report:  # A snapshot follows a failure, and large events come in parts.
                self._turn([], dispatch, fire)

    def _has_due_slots(self) -> bool:
        next_due = self._engine.state.core.schedule_runner.next_due
        return next_due <= self.now.wall and not self._engine.state.stopping

    def _turn(self, inputs: list[TurnInput], dispatch: bool, fire: bool) -> None:
        if self.pool.events or not self._session.is_settled or self._engine.state.store_error:
            events = self.pool.events
            self.pool.events = []
            inputs.append(self._session.report(events))
        result = self._engine.turn(inputs, self.now, dispatch, fire=fire or not self._hold_slots)
        for _, commands in result.commands:
            for command in self._session.receive(commands):
                self.pool.apply(command)
        for reply_to, reply in result.replies:
            reply_to(reply)
        self._on_turn(result)
        if store_error := self._engine.state.store_error:
            if result.failure and not isinstance(result.failure, StoreError):
                raise result.failure
            raise type(store_error)(*store_error.args)
