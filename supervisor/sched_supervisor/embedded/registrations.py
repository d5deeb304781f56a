"""A Scheduler keeps its engine, its clock and the jobs that were registered with it here."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from queue import Queue
from random import Random
from typing import Any, TypedDict

from msgspec.structs import replace

from sched_jobs import CancelToken, Job, Retry, checks
from sched_jobs.define.job import make_job
from sched_jobs.define.options import read_options
from sched_jobs.define.registry import registry
from sched_protocol.durations import format_duration
from sched_protocol.jobs import DEFAULT_QUEUE, JobSpec, Missed, Overlap, check_call
from sched_protocol.limits import LATEST_TIME
from sched_protocol.pool.messages import JobsDefined, Outcome, Task
from sched_protocol.requests import Declared, Enqueue, Options, Request
from sched_protocol.schedules import SHORTEST_INTERVAL, Schedule
from sched_protocol.text import quoted
from sched_protocol.values import pack_call
from sched_protocol.wire import Reply, encode
from sched_protocol.workflows import decode_commands
from sched_supervisor.core.core import Settings
from sched_supervisor.inprocess.engine import InProcessEngine
from sched_supervisor.inprocess.runner import Runner
from sched_supervisor.inprocess.transport import post
from sched_supervisor.store import open_store
from sched_supervisor.store.location import MEMORY
from sched_worker.child.attempt import Attempt

OWN_QUEUE = DEFAULT_QUEUE
HOST_QUEUE = "host"
"""Jobs that have no function go here, for the host to execute."""
WORKFLOW_QUEUE = "workflows"
"""Workflows and their steps go here, as the host could not execute them by their names alone."""
INSTANT = 1e-6
_WORKERS = {"loop": 1, "host": 2**30}
"""The Scheduler executes one run at a time, and the host as many as it likes."""
_HOST_JOB = Job(lambda: None, JobSpec("host"))
"""It stands in for the function in an attempt that the host executes."""


class Policy(TypedDict, total=False):
    missed: Missed
    overlap: Overlap
    retry: Retry | int


class Registrations:
    def __init__(self, store: str | os.PathLike[str] | None, tick: float | None) -> None:
        if tick is not None and tick < SHORTEST_INTERVAL:
            raise ValueError(f"tick must be at least {format_duration(SHORTEST_INTERVAL)}")
        self.tick = tick
        self.lock = threading.RLock()
        self.changed = threading.Event()
        """Whatever may have given a sleeping loop something to do sets this."""
        self.functions: dict[str, Job[..., Any]] = {}
        self.inherited = 0
        """How many runs were left running in the store, until the first tick."""
        self._location = MEMORY if store is None else os.fspath(store)
        self._engine: InProcessEngine | None = None
        self._tokens: dict[str, CancelToken] = {}
        self._order: dict[str, int] = {}
        self._next_in_order = count()
        self._unanchored: dict[str, JobSpec] = {}
        self._offer_is_stale = True
        self._follows_real_time = True
        self._engine = self._open()

    @contextmanager
    def engine(self) -> Iterator[InProcessEngine]:
        """Lock the engine and bring its clock up to date. It is opened again after a `release`."""
        with self.lock:
            engine = self._engine = self._engine or self._open()
            if self._follows_real_time:
                engine.move_to(time.time())
            yield engine

    def release(self) -> None:
        """Let others have the store, until this object is next used."""
        with self.lock:
            if self._engine and self._location != MEMORY and not self._engine.running_count():
                self._engine.close()
                self._engine = None

    def register(
        self,
        name: str,
        schedule: Schedule | None,
        function: Callable[[], object] | None,
        policy: Policy,
        window: float = INSTANT,
    ) -> None:
        checks.given(policy, Policy.__annotations__, "a Scheduler's job")
        if not (function is None or callable(function)):
            raise TypeError(f"a job's function must be callable, and {quoted(function)} is not")
        options = read_options({"name": checks.name(name, "the job's name"), **policy})
        made = make_job(function or _HOST_JOB, options)  # It is this Scheduler's, and no worker's.
        check_call(name, made.spec.parameters, (0, ()))
        schedule = schedule and schedule.spread_by(name)
        spec = replace(made.spec, schedule=schedule, concurrency=1, slot_window=window)
        if function is None:
            self._define(None, replace(spec, queue=HOST_QUEUE))
        else:
            self._define(made, replace(spec, queue=WORKFLOW_QUEUE if spec.is_workflow else OWN_QUEUE))

    def adopt(self, job: Job[..., Any], schedule: Schedule | None = None) -> None:
        """Take a workflow or a step under its own name, with those of its options that need no worker."""
        self._define(job, replace(job.spec, schedule=schedule, queue=WORKFLOW_QUEUE, on_failure=None))

    def adopt_steps(self, packed: bytes) -> bytes:
        """A workflow's steps need no registration. Returns its commands, with the steps in our queue."""
        commands = decode_commands(packed)
        with self.engine() as engine:
            for start in commands.starts:
                request = start.request
                known = engine.catalog.get(request.job)
                if known is None or known.spec.queue != HOST_QUEUE:
                    self._adopt_by_name(request.job)
                    start.request = replace(request, options=replace(request.options, queue=WORKFLOW_QUEUE))
        return encode(commands)

    def post(self, request: Request[Any]) -> Queue[Reply]:
        with self.engine() as engine:
            if request.once:
                self.changed.set()
            return post(engine, request)

    def make_due(self, name: str) -> None:
        request = Enqueue(name, [pack_call((), {})], Declared(), Options(unique="due"))
        self.post(request).get_nowait().answer_to(request)

    def forget(self, name: str) -> None:
        """Keep the next tick from starting the schedule of a job that was cancelled before it."""
        self._unanchored.pop(name, None)

    def token(self, name: str) -> CancelToken:
        return self._tokens.setdefault(name, CancelToken())

    def renew_token(self, name: str) -> None:
        """A token that was set for one run must not stop the next, unless the whole job is cancelled."""
        with self.engine() as engine:
            if self.token(name).is_set() and not engine.catalog.find(name).cancelled:
                del self._tokens[name]

    def fire_due(self, now: float | None, real: bool = False) -> None:
        """Fire what is due at this Unix time. Unless that is the `real` one, the clock then stays at it."""
        if now is not None and (not isinstance(now, int | float) or not 0 <= now <= LATEST_TIME):
            raise ValueError(f"the time must be a Unix time in seconds, not {quoted(now)}")
        with self.lock:
            self._follows_real_time = False
            with self.engine() as engine:
                self._follows_real_time = real or now is None
                if now is None or (real and 0 < engine.now.wall - now < (self.tick or 0)):
                    now = time.time()  # A call from another thread has moved the clock past the tick.
                engine.move_to(float(now))
                self.inherited = 0
                self.offer_jobs(engine)
                # An interval that starts at once counts from its first tick, whatever time that is given.
                for name, spec in self._unanchored.items():
                    engine.restart_schedule(name, _definition(name, spec))  # No slot was due until now.
                self._unanchored.clear()
                engine.fire_due()

    def offer_jobs(self, engine: InProcessEngine, only: str | None = None) -> None:
        """Give the workers the jobs. A stored one whose function was not registered again stops firing."""
        if only:
            engine.offer([only])
        elif self._offer_is_stale:
            jobs = engine.catalog.jobs
            for name in [name for name in jobs if jobs[name].spec.queue == WORKFLOW_QUEUE]:
                self._adopt_by_name(name)  # An earlier process may have left its runs.
            gone = {name for name in jobs if jobs[name].spec.queue != HOST_QUEUE} - self.functions.keys()
            withdrawals = [_definition(name) for name in gone if jobs[name].code_ids]
            engine.offer(jobs.keys() - gone, *withdrawals)
        self._offer_is_stale = bool(only)

    def _adopt_by_name(self, name: str) -> None:
        if name not in self.functions and (job := {job.name: job for job in registry.jobs()}.get(name)):
            self.adopt(job)

    def _define(self, job: Job[..., Any] | None, spec: JobSpec) -> None:
        name = spec.name
        if spec.schedule and self.tick:
            spec = replace(spec, schedule=spec.schedule.rounded_up(self.tick))
        with self.engine() as engine:
            priority = -self._order.setdefault(name, next(self._next_in_order))
            spec = replace(spec, priority=priority, sharing="sync")
            self.functions.pop(name, None)
            if job is not None:
                self.functions[name] = job
            self._unanchored.pop(name, None)
            if spec.schedule and spec.schedule.fires_at_start:
                self._unanchored[name] = spec
            self._offer_is_stale = True
            engine.send(_definition(name, spec))
            self.renew_token(name)
            self.changed.set()

    def _open(self) -> InProcessEngine:
        store = open_store(None if os.path.isdir(self._location) else self._location, self._location)
        # A store that was driven with times in the future must not take the real time for a step back.
        now = time.time()
        seen_at = store.schedules.last_seen() or 0.0
        self._follows_real_time &= seen_at <= now
        engine = InProcessEngine(store, Settings(), max(now, seen_at), Random(), _WORKERS, hold_slots=True)
        self.inherited = engine.running_count()
        self._offer_is_stale = True
        engine.send(JobsDefined(None, []))
        return engine


class SchedulerRunner(Runner):
    """This runner gives attempts their job's cancel token, and times them by the Scheduler's clock."""

    def __init__(self, role: str, registrations: Registrations) -> None:
        super().__init__(role, registrations.engine)
        self._registrations = registrations

    def take(self, queues: list[str] | None, only: str | None = None) -> list[Attempt]:
        with self._engine() as engine:
            self._registrations.offer_jobs(engine, only)
            return super().take(queues)

    def end(self, attempt: Attempt, outcome: Outcome) -> None:
        with self._registrations.lock:
            if outcome.commands:
                outcome.commands = self._registrations.adopt_steps(outcome.commands)
            super().end(attempt, outcome)
            self._registrations.renew_token(attempt.task.job)

    def _new_attempt(self, engine: InProcessEngine, task: Task) -> Attempt:
        job = _HOST_JOB if self._role == "host" else self._registrations.functions[task.job]
        offset = engine.now.wall - time.monotonic()
        attempt = Attempt(task, job, engine.send, lambda: offset + time.monotonic())
        attempt.started_at = engine.now.wall
        attempt.context.cancelled = self._registrations.token(task.job)
        return attempt


def _definition(name: str, *specs: JobSpec) -> JobsDefined:
    """Each job has its own code id, so that registering one withdraws none that has yet to be registered."""
    return JobsDefined(f"scheduler:{name}", list(specs))
