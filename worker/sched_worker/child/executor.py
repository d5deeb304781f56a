"""The executor makes a worker's attempts, halts them, and puts the process back in order after each."""

import os
import sys
import threading
from collections.abc import Callable, Coroutine
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

from sched_jobs.attempt import Context
from sched_jobs.define.job import Job
from sched_jobs.tracing import tracers
from sched_jobs.tracing.operations import TracedAttempt
from sched_protocol.pool.messages import LostAttempt, Outcome, Task
from sched_worker.messages import HaltedAt, HaltRun, Spoiled

from .attempt import Attempt, describe_stack, is_async
from .connection import PoolConnection
from .main_loop import MainLoop
from .not_run import watch_coroutines
from .process_state import ProcessState
from .process_state.settings import Setting, cannot_undo

if TYPE_CHECKING:
    from .event_loop import AsyncRunner

_REPORTS_PER_FLUSH = 25
"""Sentry's queue holds 100, and a report may put two things in it."""


class Executor:
    def __init__(self, connection: PoolConnection) -> None:
        """Make it before the user's code is imported."""
        self.async_jobs: set[str] = set()
        self.executing: dict[int, tuple[Attempt, int]] = {}
        """Each attempt and the id of its thread, by run."""
        self.runner: AsyncRunner | None = None
        self._process_state = ProcessState(self.executing)
        self.is_spoiled = False
        self.after_run: Callable[[], None] | None = None
        self._main_loop = MainLoop()
        self._connection = connection
        self._jobs: dict[str, Job[..., Any]] = {}
        self._halts: dict[int, HaltRun] = {}
        self._is_fork = False
        watch_coroutines()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_fork", True))

    def after_fork(self) -> None:
        """This process is a worker that a template has forked, and not a job's child."""
        self._is_fork = False
        self._main_loop.after_fork()

    def add_jobs(self, jobs: dict[str, Job[..., Any]]) -> None:
        self._jobs |= jobs
        self.async_jobs |= {name for name, job in jobs.items() if is_async(job)}

    def end_boot(self) -> None:
        self._process_state.mark_usual()
        self._main_loop.end_boot()

    def async_runner(self) -> "AsyncRunner":
        """It is made at its first use, so that a worker with only sync jobs never imports asyncio."""
        if self.runner is None or self.runner.loop.is_closed():
            from .event_loop import AsyncRunner

            self.runner = AsyncRunner(self._main_loop.get())
            self.runner.listen(self._connection)
            setters = "set_default_executor", "shutdown_default_executor"
            self._process_state.watch(Setting("the loop's executor", self.runner.loop, setters, cannot_undo))
        return self.runner

    def execute_alone(self, task: Task) -> Outcome:
        attempt = self.begin(task)
        if task.job in self.async_jobs:
            runner = self.async_runner()
            return runner.complete(runner.arun(attempt))
        return attempt.run(self.complete)

    def complete(self, attempt: Attempt, work: Coroutine[Any, Any, Any]) -> Any:
        runner = self.async_runner()
        return runner.complete(runner.execute(attempt, work))

    def begin(self, task: Task) -> Attempt:
        attempt = Attempt(task, self._jobs[task.job], self._connection.send)
        self.executing[task.run] = attempt, threading.get_ident()
        if self._halts:  # A halt can overtake its run.
            self._apply_halt(task.run)
        return attempt

    def end(self, outcome: Outcome) -> None:
        if self._is_fork:  # The job forked, and its child came back here.
            os._exit(outcome.ending != "succeeded")
        attempt, _ = self.executing.pop(outcome.run)
        changed = self._process_state.restore(outcome.run)
        if not self._main_loop.restore():
            changed = "the event loop"
        if self.after_run:
            self.after_run()
        if changed and not self.is_spoiled:
            self._connection.send(Spoiled(f"run {outcome.run} of {attempt.task.job} changed {changed}"))
            self.is_spoiled = True

    def report_lost(self, attempts: list[LostAttempt]) -> None:
        """The reports are sent at once, as the run that killed its worker may be the next to come here."""
        for start in range(0, len(attempts), _REPORTS_PER_FLUSH):
            for lost in attempts[start : start + _REPORTS_PER_FLUSH]:
                task, outcome = lost.task, lost.outcome
                job = self._jobs[task.job]
                attempt = TracedAttempt(task, job, Context(task), outcome.started_at, outcome, lost.is_final)
                with tracers.trace_attempt(attempt):
                    pass
            tracers.flush()

    def halt(self, halt: HaltRun) -> None:
        self._halts[halt.run] = halt
        self._apply_halt(halt.run)

    def withdraw_halt(self, run: int) -> None:
        self._halts.pop(run, None)

    def _apply_halt(self, run: int) -> None:
        if (executing := self.executing.get(run)) is None or (halt := self._halts.pop(run, None)) is None:
            return
        attempt, thread = executing
        if halt.attempt == attempt.task.attempt:
            frames = attempt.awaiting_frames()
            if not frames and (innermost := sys._current_frames().get(thread)):
                frames = [frame for frame, _ in walk_stack(innermost)][::-1]
            stack = describe_stack(frames)
            attempt.halt(halt.ending, stack)
            self._connection.send(HaltedAt(run, stack))
