"""`Sched` gives a test the real engine, on a clock that the test moves. The `sched` fixture is one."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from fnmatch import fnmatchcase
from random import Random
from threading import RLock
from typing import Any, Self

from msgspec.structs import replace

from sched_jobs import Client, Job, checks, transport
from sched_jobs.attempt import current
from sched_jobs.define.registry import registry
from sched_jobs.isolation import isolated
from sched_protocol.durations import Duration, seconds
from sched_protocol.jobs import JobSpec
from sched_protocol.pool.messages import EventEmitted, JobsDefined
from sched_protocol.records import Event, RunState, RunStatus, to_datetime
from sched_protocol.requests import Enqueue, PutSchedule, Request
from sched_supervisor.core.core import Settings
from sched_supervisor.engine import TurnResult
from sched_supervisor.inprocess.engine import InProcessEngine
from sched_supervisor.store import open_store
from sched_supervisor.store.location import MEMORY

from .errors import Errors
from .scope import FixtureScope
from .transport import VirtualTransport
from .worker import ROLE, FixtureWorker

JobLike = Job[..., Any] | str

_KEEP_EVERYTHING = Settings(keep_runs=2**62, keep_bytes=2**62)
_ROUNDING = 1e-6
"""Sums of floats miss a slot by less than this."""
_LONGEST_TURN = 30.0

entered: "list[Sched]" = []
"""These have taken over the process's requests, the innermost last."""


class Sched:
    """Sched runs the real engine in a test, on a virtual clock.

    Nothing runs until the test calls `drain` or `advance`, or waits for a result.
    """

    def __init__(
        self,
        start: datetime | None = None,
        only: Iterable[JobLike] | None = None,
        raise_errors: bool = True,
        scope: FixtureScope | None = None,
    ) -> None:
        self.raise_errors = raise_errors
        """Whether a job's exception is raised in the test."""
        self._start = int(time.time()) if start is None else checks.instant(start, "start")
        self._only = None if only is None else _names([only] if isinstance(only, str | Job) else only)
        self._scope = scope or FixtureScope.of_running_case()
        self._jobs_seen = -1
        self._events: list[Event] = []
        self._errors = Errors()
        self._cleanup = ExitStack()
        self._defining = RLock()
        self._driving = RLock()

    def __enter__(self) -> Self:
        self.open(discover=False)
        with ExitStack() as cleanup:
            cleanup.enter_context(self.taking_over())
            cleanup.enter_context(self._cleanup)  # It is left first, as shutdown hooks may enqueue.
            self._worker.discover()
            self._cleanup = cleanup.pop_all()
        return self

    @contextmanager
    def taking_over(self) -> Iterator[Self]:
        """During the block, all of this process's requests come here."""
        entered.append(self)
        try:
            with isolated(), transport.use(self.transport):
                yield self
        finally:
            entered.remove(self)

    def open(self, discover: bool) -> None:
        """Start the engine, for those who have its `transport`."""
        with ExitStack() as cleanup:
            store = open_store(MEMORY, "")
            self._engine = InProcessEngine(
                store,
                _KEEP_EVERYTHING,
                float(self._start),
                Random(0),
                workers={ROLE: 1},
                on_turn=self._observe,
            )
            cleanup.callback(self._engine.close)
            self._worker = FixtureWorker(self._engine, self._scope, self._errors, cleanup)
            self.transport = VirtualTransport(self._engine, self._prepare, self._wait, self._worker.hooks)
            self.client = Client(self.transport)
            if discover:
                self._worker.discover()
            self._cleanup = cleanup.pop_all()

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        __tracebackhide__ = True
        with self._cleanup:
            if failure is None:
                self.check()

    def close(self) -> None:
        """Leave the block without a `check`."""
        self._cleanup.close()

    @property
    def now(self) -> datetime:
        """The virtual time, in UTC."""
        return to_datetime(self._engine.now.wall)

    def only(self, *jobs: JobLike) -> None:
        """From now on, fire the schedules in the code of just these jobs. Any job can still be enqueued."""
        self._only = _names(jobs)
        self._jobs_seen = -1

    def drain(self) -> int:
        """Run all that is due now, and all that it enqueues. Returns how many attempts have ended."""
        return self._run_until(self._engine.now.wall)

    def advance(self, duration: Duration) -> int:
        """Let this much time pass, running everything at its own time. Returns the attempts that ended."""
        return self._run_until(round(self._engine.now.wall + seconds(duration, "duration"), 6))

    def advance_to(self, when: datetime) -> int:
        if (end := checks.instant(when, "the time")) < self._engine.now.wall - _ROUNDING:
            raise ValueError(f"{when} is before the virtual time, {self.now}: give an earlier one as start=")
        return self._run_until(end)

    def runs(
        self,
        job: JobLike | None = None,
        *,
        state: RunState | None = None,
        limit_key: str | int | None = None,
        schedule: str | int | None = None,
    ) -> list[RunStatus]:
        """The history, oldest first, with arguments and results."""
        name = job.name if isinstance(job, Job) else job
        found = self.client.runs(job=name, state=state, limit_key=limit_key, schedule=schedule)
        return [self._engine.run_status(run.id) for run in reversed(found)]

    def events(self, channel: str = "*") -> list[Event]:
        """What jobs have emitted, oldest first. The channel may be a pattern, such as "day:*"."""
        return [e for e in self._events if e.channel == channel or fnmatchcase(e.channel, channel)]

    def check(self) -> None:
        """Raise any exception that awaits a retry, or a step's workflow. This is done as the test ends."""
        __tracebackhide__ = True
        if self.raise_errors:
            self._errors.raise_unresolved()

    def _prepare(self, request: Request[Any]) -> None:
        self._define()

    def _define(self) -> None:
        """Take in the jobs that were defined since the last call."""
        with self._defining:
            if self._jobs_seen != len(registry.jobs()):
                self._define_all()

    def _define_all(self) -> None:
        self._worker.find_jobs()
        jobs = self._worker.jobs
        if unknown := (self._only or set()) - jobs.keys():
            raise LookupError(f"only names {min(unknown)!r}, and there is no such job")
        self._jobs_seen = len(registry.jobs())
        specs = [job.spec if self._fires(job) else replace(job.spec, schedule=None) for job in jobs.values()]
        self._engine.offer(jobs)
        self._engine.send(JobsDefined("test", specs))

    def _fires(self, job: Job[..., Any]) -> bool:
        return self._scope.has(job) if self._only is None else job.name in self._only

    def _wait(self, duration: float, answered: Callable[[], bool], run: int | None) -> None:
        __tracebackhide__ = True
        with self._errors.expected_of(run):
            self._run_until(self._engine.now.wall + duration, answered)

    def _run_until(self, end: float, done: Callable[[], bool] = lambda: False) -> int:
        __tracebackhide__ = True
        # Threads take turns, as a live server's must. One that never gets its turn is a job's own.
        if current.get() is not None or not self._driving.acquire(timeout=_LONGEST_TURN):
            raise RuntimeError("a job cannot wait for the virtual clock, or move it")
        try:
            return self._drive(end, done)
        finally:
            self._driving.release()

    def _drive(self, end: float, done: Callable[[], bool]) -> int:
        __tracebackhide__ = True
        engine = self._engine
        earlier = self._worker.attempts
        self._worker.boot()
        self._define()
        while not done():
            if self._worker.run_next():
                self._define()
            elif done():
                break
            elif (following := engine.next_event()) <= end + _ROUNDING:
                engine.move_to(following)
            elif engine.now.wall < end:
                engine.move_to(end)
            elif not engine.end_lingering():
                break
            self._errors.raise_final(self.raise_errors)
        self._errors.raise_final(self.raise_errors)
        return self._worker.attempts - earlier

    def _observe(self, result: TurnResult) -> None:
        self._errors.observe(result.changes)
        for event in result.events:
            if type(event) is EventEmitted:
                self._events.append(
                    Event(event.channel, event.event, self.now, event.run, event.job, event.data)
                )


class ImplicitSched(Sched):
    """A test that has not asked for a Sched gets this one, which must not surprise it.

    It fires no schedule of the code, and takes runs of jobs that only another program has.
    """

    def __init__(self, scope: FixtureScope) -> None:
        super().__init__(only=(), scope=scope)

    def _prepare(self, request: Request[Any]) -> None:
        super()._prepare(request)
        if isinstance(request, Enqueue | PutSchedule) and not self._engine.catalog.get(request.job):
            self._engine.send(JobsDefined(f"foreign {request.job}", [JobSpec(request.job)]))


def _names(jobs: Iterable[JobLike]) -> set[str]:
    return {job.name if isinstance(job, Job) else job for job in jobs}
