"""What a Scheduler holds: its engine and clock, and the jobs that were registered with it."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from queue import SimpleQueue
from random import Random
from typing import Any, TypedDict

from msgspec.structs import replace

from sched_jobs import CancelToken, Job, Retry, checks
from sched_jobs.define.job import make_job
from sched_jobs.define.options import read_options
from sched_protocol.durations import format_duration
from sched_protocol.jobs import DEFAULT_QUEUE, JobSpec, Missed, Overlap, check_call
from sched_protocol.limits import LATEST_TIME
from sched_protocol.pool.messages import JobsDefined
from sched_protocol.requests import Declared, Enqueue, Options, Request
from sched_protocol.schedules import SHORTEST_INTERVAL, Schedule
from sched_protocol.text import quoted
from sched_protocol.values import pack_call
from sched_protocol.wire import Reply
from sched_supervisor.core.core import Settings
from sched_supervisor.core.scheduling.runner import CODE_SCHEDULE
from sched_supervisor.inprocess.engine import InProcessEngine
from sched_supervisor.inprocess.transport import post
from sched_supervisor.store import open_store
from sched_supervisor.store.location import MEMORY

OWN_QUEUE = DEFAULT_QUEUE
HOST_QUEUE = "host"
"""For jobs that have a function, and for those that the host executes."""
INSTANT = 1e-6
_HOST_PLACES = 2**30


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
        """Set by whatever may have given a sleeping loop something to do."""
        self.functions: dict[str, Job[..., Any]] = {}
        self.inherited = 0
        """How many runs were left running in the store, until the first tick."""
        self._location = MEMORY if store is None else os.fspath(store)
        self._engine: InProcessEngine | None = None
        self._tokens: dict[str, CancelToken] = {}
        self._places: dict[str, int] = {}
        self._next_place = count()
        self._unanchored: dict[str, JobSpec] = {}
        self._stale = True
        self._follows_real_time = True
        self._engine = self._open()

    @contextmanager
    def engine(self) -> Iterator[InProcessEngine]:
        """Locked, and with its clock up to date."""
        with self.lock:
            engine = self._engine = self._engine or self._open()
            if self._follows_real_time:
                engine.move_to(time.time())
            yield engine

    def release(self) -> None:
        """Let others have the store, until this object is next used."""
        with self.lock:
            if self._engine and self._location != MEMORY and not any(self._engine.core.workers.running()):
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
        if schedule and self.tick:
            schedule = schedule.rounded_up(self.tick)
        options = read_options({"name": checks.name(name, "the job's name"), **policy})
        made = make_job(function or _by_the_host, options)  # It is this Scheduler's, and no worker's.
        check_call(name, made.spec.parameters, (0, ()))
        with self.engine() as engine:
            spec = replace(
                made.spec,
                schedule=schedule,
                queue=HOST_QUEUE if function is None else OWN_QUEUE,
                priority=-self._places.setdefault(name, next(self._next_place)),
                concurrency=1,
                sharing="sync",
                slot_window=window,
            )
            self.functions.pop(name, None)
            if function is not None:
                self.functions[name] = made
            self._unanchored.pop(name, None)
            if schedule and schedule.fires_at_start:
                self._unanchored[name] = spec
            self._stale = True
            engine.tell(_definition(name, spec))
            self.renew_token(name)
            self.changed.set()

    def post(self, request: Request[Any]) -> SimpleQueue[Reply]:
        with self.engine() as engine:
            if request.once:
                self.changed.set()
            return post(engine, request)

    def make_due(self, name: str) -> None:
        request = Enqueue(name, [pack_call((), {})], Declared(), Options(unique="due"))
        self.post(request).get_nowait().answer_to(request)

    def forget(self, name: str) -> None:
        self._unanchored.pop(name, None)

    def token(self, name: str) -> CancelToken:
        return self._tokens.setdefault(name, CancelToken())

    def renew_token(self, name: str) -> None:
        """A token that was set for one run must not stop the next, unless the whole job is cancelled."""
        with self.engine() as engine:
            if self.token(name).is_set() and not engine.core.catalog.find(name).cancelled:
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
                    now = time.time()  # a call from another thread has moved the clock past the tick
                engine.move_to(float(now))
                self.inherited = 0
                self.offer_jobs(engine)
                self._anchor(engine)
                engine.firing = True
                try:
                    engine.turn()
                    while engine.core.has_more or _has_due_slots(engine):
                        engine.turn()
                finally:
                    engine.firing = False

    def offer_jobs(self, engine: InProcessEngine, only: str | None = None) -> None:
        """Give the workers the jobs. A stored one whose function was not registered again stops firing."""
        if self._stale or only:
            jobs = engine.core.catalog.jobs
            gone = {n for n in jobs if jobs[n].spec.queue == OWN_QUEUE and n not in self.functions}
            engine.pool.events += [_definition(name) for name in gone if jobs[name].code_ids and not only]
            engine.pool.offer([only] if only else jobs.keys() - gone)
            self._stale = bool(only)

    def _anchor(self, engine: InProcessEngine) -> None:
        """An interval that starts at once counts from its first tick, whatever time that is given."""
        for name, spec in self._unanchored.items():
            engine.core.store.schedules.remove(
                name, CODE_SCHEDULE
            )  # unrecorded, as no slot was due until now
            engine.pool.events.append(_definition(name, spec))
        self._unanchored.clear()

    def _open(self) -> InProcessEngine:
        store = open_store(None if os.path.isdir(self._location) else self._location, self._location)
        # A store that was driven with times in the future must not take the real time for a step back.
        now = time.time()
        seen_at = store.schedules.last_seen() or 0.0
        self._follows_real_time &= seen_at <= now
        engine = InProcessEngine(store, Settings(), max(now, seen_at), Random())
        engine.firing = False
        self.inherited = sum(1 for _ in engine.core.workers.running())
        self.own_worker = engine.pool.add_worker("loop")
        self.host_worker = engine.pool.add_worker("host", _HOST_PLACES)
        self._stale = True
        engine.tell(JobsDefined(None, []))
        return engine


def _definition(name: str, *specs: JobSpec) -> JobsDefined:
    """Each job is its own source, so that registering one withdraws none that has yet to be registered."""
    return JobsDefined(f"scheduler:{name}", list(specs))


def _has_due_slots(engine: InProcessEngine) -> bool:
    next_due = engine.core.schedule_runner.next_due
    return next_due is not None and next_due <= engine.now.wall and not engine.stopping


def _by_the_host() -> None:
    pass
