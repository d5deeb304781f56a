"""Does for a test what a worker process does: finds the jobs, boots, and executes attempts."""

import asyncio
import sys
from collections.abc import Coroutine
from contextlib import ExitStack
from functools import cached_property
from inspect import iscoroutine
from threading import Thread
from typing import Any, TypeVar

from sched_jobs import Job
from sched_jobs.define.functions import traits_of
from sched_jobs.define.registry import Hook, registry
from sched_protocol.pool.messages import Outcome
from sched_worker.child.attempt import Attempt
from sched_worker.config import Code
from sched_worker.discovery import Program, discover

from .scope import Scope

T = TypeVar("T")


class FixtureWorker:
    def __init__(self, scope: Scope, cleanup: ExitStack) -> None:
        self._scope = scope
        self._booted = False
        self._loop_cleanup = cleanup.enter_context(ExitStack())
        self._cleanup = cleanup.enter_context(ExitStack())  # left first, as its hooks may need the loop
        _discover()

    def jobs(self) -> dict[str, Job[..., Any]]:
        """Of several with one name, the test's own, and then the latest."""
        return {job.name: job for job in sorted(registry.jobs(), key=self._scope.has)}

    def boot(self) -> None:
        """Left until jobs are first run, so that the test can prepare what the hooks need."""
        if self._booted:
            return
        self._booted = True
        program = _discover()
        for hook in filter(self._scope.has, program.boot):
            self._call(hook)
        self._cleanup.callback(self._shut_down, program)

    def execute(self, attempt: Attempt, job: Job[..., Any]) -> Outcome:
        return self._await(attempt.arun()) if traits_of(job.function).is_async else attempt.run()

    def _shut_down(self, program: Program) -> None:
        for hook in filter(self._scope.has, program.shutdown):
            self._call(hook)

    def _call(self, hook: Hook) -> None:
        if iscoroutine(result := hook()):
            self._await(result)

    def _await(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """One for all hooks and jobs, as in a worker. It has a thread, as the test may be async."""
        loop = asyncio.new_event_loop()
        thread = Thread(target=loop.run_forever, name="sched-async-jobs", daemon=True)
        thread.start()
        self._loop_cleanup.callback(loop.close)
        self._loop_cleanup.callback(thread.join)
        self._loop_cleanup.callback(loop.call_soon_threadsafe, loop.stop)
        return loop


def _discover() -> Program:
    """Without the jobs that are already defined, among which tests may have used a name twice."""
    path = sys.path[:]
    try:
        return discover(Code(), ignored=registry.snapshot())
    finally:
        sys.path[:] = path
