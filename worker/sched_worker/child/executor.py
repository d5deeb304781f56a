"""The executor makes a worker's attempts, and knows which are executing so that it can halt them."""

import os
import sys
import threading
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

from sched_jobs.define.job import Job
from sched_protocol.pool.messages import Task
from sched_worker.messages import HaltedAt, HaltRun

from .attempt import Attempt, describe_stack, is_async
from .connection import PoolConnection

if TYPE_CHECKING:
    from .event_loop import AsyncRunner


class Executor:
    def __init__(self, connection: PoolConnection) -> None:
        self.async_jobs: set[str] = set()
        self.executing: dict[int, tuple[Attempt, int]] = {}
        """Each attempt and the id of its thread, by run."""
        self.runner: AsyncRunner | None = None
        self._connection = connection
        self._jobs: dict[str, Job[..., Any]] = {}
        self._halts: dict[int, HaltRun] = {}
        self._is_fork = False
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_fork", True))

    def add_jobs(self, jobs: dict[str, Job[..., Any]]) -> None:
        self._jobs |= jobs
        self.async_jobs |= {name for name, job in jobs.items() if is_async(job)}

    def async_runner(self) -> "AsyncRunner":
        """It is made at its first use, so that a worker with only sync jobs never imports asyncio."""
        if self.runner is None:
            from .event_loop import AsyncRunner

            self.runner = AsyncRunner(self._connection)
        return self.runner

    def begin(self, task: Task) -> Attempt:
        attempt = Attempt(task, self._jobs[task.job], self._connection.send)
        self.executing[task.run] = attempt, threading.get_ident()
        if self._halts:  # A halt can overtake its run.
            self._apply_halt(task.run)
        return attempt

    def end(self, run: int) -> None:
        if self._is_fork:  # The job forked, and its child came back here.
            os._exit(0)
        del self.executing[run]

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
            frames = self.runner.frames(run) if self.runner else []
            if not frames and (innermost := sys._current_frames().get(thread)):
                frames = [frame for frame, _ in walk_stack(innermost)][::-1]
            stack = describe_stack(frames)
            attempt.halt(halt.ending, stack)
            if self.runner:
                self.runner.cancel(run)
            self._connection.send(HaltedAt(run, stack))
