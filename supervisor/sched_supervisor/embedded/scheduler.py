"""`Scheduler` runs jobs one after another, on one thread of your own process."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from threading import Event, Lock, Thread, get_ident
from typing import Any, NamedTuple, Unpack

from sched_jobs import Workflow
from sched_protocol.durations import MINUTE, Duration, positive_seconds
from sched_protocol.schedules import Every, daily, every
from sched_protocol.text import quoted
from sched_supervisor.core.store import StoreLost

from .manual import ManualScheduler
from .registrations import (
    HOST_QUEUE,
    INSTANT,
    OWN_QUEUE,
    WORKFLOW_QUEUE,
    Policy,
    Registrations,
    SchedulerRunner,
)

_LONGEST_SLEEP = 1.0
"""A sleep does not notice a suspend or a step of the clock."""

_log = logging.getLogger("sched.scheduler")


class _Loop(NamedTuple):
    thread: Thread
    stop: Event


class Scheduler(ManualScheduler):
    """This is the supervisor's engine without its workers. Any thread may call it, and so may its jobs.

    It keeps its state in memory, unless `store` names a file, a folder or a database URL. With `tick`, the
    loop wakes only that often, and intervals round up to a whole number of ticks.
    """

    def __init__(
        self,
        *,
        paused: bool = False,
        store: str | os.PathLike[str] | None = None,
        tick: Duration | None = None,
    ) -> None:
        super().__init__(Registrations(store, None if tick is None else positive_seconds(tick, "tick")))
        self._runner = SchedulerRunner("loop", self._registrations)
        self._one_at_a_time = Lock()
        self._executing_thread: int | None = None
        self._loop: _Loop | None = None
        if paused:
            self.pause()

    def every(
        self, name: str, interval: Duration, function: Callable[[], object], **policy: Unpack[Policy]
    ) -> None:
        """Run the function on the first tick, and at this interval from then on."""
        self._registrations.register(name, every(interval, run_at_start=True), _required(function), policy)

    def daily_at(
        self,
        name: str,
        hour: int,
        minute: int,
        function: Callable[[], object],
        tz: str | tzinfo | None = None,
    ) -> None:
        """Run the function on a tick inside that minute of each day. A missed day is not replayed."""
        for field, value, most in ("hour", hour, 23), ("minute", minute, 59):
            if type(value) is not int or not 0 <= value <= most:
                raise ValueError(f"{field} must be a whole number from 0 to {most}, not {quoted(value)}")
        if (self._registrations.tick or 0) > MINUTE:
            raise ValueError("daily_at needs a tick of a minute or less, or the loop would sleep through it")
        rule = daily(f"{hour}:{minute:02}", tz)
        self._registrations.register(
            name, rule, _required(function), {"missed": "skip"}, window=MINUTE - INSTANT
        )

    def add_workflow(self, workflow: Workflow[..., Any]) -> None:
        """Add it under its own name, with its options and schedule, so that `client` can enqueue it."""
        if not isinstance(workflow, Workflow):
            raise TypeError(f"add_workflow() takes a function with @workflow, not {quoted(workflow)}")
        self._registrations.adopt(workflow, workflow.spec.schedule)

    def run_pending(self, unix_time: float | None = None) -> int:
        """Run what is due at that time, or now, on this thread. Returns how many ran, failures too."""
        if self._executing_thread == get_ident():
            raise RuntimeError("run_pending() cannot be called from one of the scheduler's own jobs")
        return self._run_round(unix_time, real=False, stop=Event())

    def start(self) -> None:
        """Run the jobs on a daemon thread until `stop`. A second call does nothing."""
        with self._registrations.lock:
            if self._loop is None:
                stop = Event()
                thread = Thread(target=self._serve, args=[stop], name="sched-scheduler", daemon=True)
                self._loop = _Loop(thread, stop)
                thread.start()

    def stop(self) -> None:
        """End the loop, wait for the running job, and let go of the store until the next call."""
        with self._registrations.lock:
            loop = self._loop
            self._loop = None
        if loop:
            loop.stop.set()
            self._registrations.changed.set()
        if self._executing_thread == get_ident():
            return  # A job cannot wait for itself.
        if loop:
            loop.thread.join()
        with self._one_at_a_time:
            self._registrations.release()

    def _host_queues(self) -> list[str]:
        return [HOST_QUEUE] if self._loop else super()._host_queues()

    def _tick(self, now: float | None) -> list[str]:
        """Without the loop, a tick executes the workflows, unless a round is at it already."""
        names = super()._tick(now)
        has_workflows = any(job.spec.is_workflow for job in [*self._registrations.functions.values()])
        if has_workflows and not self._loop and self._executing_thread is None:
            with self._executing_here():
                self._run_ready([WORKFLOW_QUEUE], Event())
        return names

    def _serve(self, stop: Event) -> None:
        origin = now = time.time()
        while not stop.is_set():
            self._registrations.changed.clear()
            try:
                self._run_round(now if self._registrations.tick else None, real=True, stop=stop)
                if not self._registrations.tick:
                    self._sleep_until_needed(stop)
            except StoreLost as error:
                _log.error("The scheduler has stopped. %s", error)
                return
            except Exception:
                _log.exception("The scheduler cannot use its store, and will try again.")
                stop.wait(_LONGEST_SLEEP)
            if tick := self._registrations.tick:
                now = _sleep_a_tick(Every(tick), origin, now, stop)

    def _sleep_until_needed(self, stop: Event) -> None:
        with self._registrations.engine() as engine:
            wait = engine.next_event() - engine.now.wall
        if not stop.is_set():
            self._registrations.changed.wait(min(wait, _LONGEST_SLEEP))

    def _run_round(self, now: float | None, real: bool, stop: Event) -> int:
        """Slots fire only as it begins, so that a job that is always due cannot starve those after it."""
        with self._executing_here():
            self._registrations.fire_due(now, real)
            return self._run_ready([OWN_QUEUE, WORKFLOW_QUEUE], stop)

    def _run_ready(self, queues: list[str], stop: Event) -> int:
        earlier = self._runner.attempts
        while not stop.is_set() and (attempt := self._runner.run_next(queues)):
            if isinstance(error := attempt.exception, KeyboardInterrupt):
                raise error
            if error:
                _log.error("Run %s of %s failed.", attempt.task.run, attempt.task.job, exc_info=error)
        return self._runner.attempts - earlier

    @contextmanager
    def _executing_here(self) -> Iterator[None]:
        with self._one_at_a_time:
            self._executing_thread = get_ident()
            try:
                yield
            finally:
                self._executing_thread = None


def _sleep_a_tick(ticks: Every, origin: float, last: float, stop: Event) -> float:
    """Returns the tick's own instant, so that a late waking never costs an interval a whole tick."""
    now = time.time()
    target = ticks.next_slot(max(now, last) if last - now < ticks.interval else now, origin) or now
    stop.wait(target - now)
    now = time.time()
    return target if abs(now - target) < ticks.interval else now


def _required(function: Callable[[], object]) -> Callable[[], object]:
    if function is None:
        raise TypeError("a job's function must be callable, and None is not")
    return function
