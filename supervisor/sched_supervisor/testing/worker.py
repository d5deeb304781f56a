"""The fixture's worker does for a test what a worker process does: it finds the jobs, boots and executes."""

import asyncio
import sys
from collections.abc import Coroutine
from contextlib import ExitStack, nullcontext
from functools import cached_property, partial
from inspect import iscoroutine
from threading import Thread
from typing import Any, TypeVar

from sched_jobs import Job
from sched_jobs.define.functions import traits_of
from sched_jobs.define.registry import Hook, registry
from sched_protocol.pool.messages import Outcome, Task
from sched_supervisor.inprocess.engine import InProcessEngine
from sched_supervisor.inprocess.runner import Runner
from sched_worker.child.attempt import Attempt
from sched_worker.child.not_run import watch_coroutines
from sched_worker.config import Code
from sched_worker.discovery import Program, discover

from .errors import Errors
from .scope import FixtureScope

T = TypeVar("T")

ROLE = "test"


class FixtureWorker(Runner):
    def __init__(
        self, engine: InProcessEngine, scope: FixtureScope, errors: Errors, cleanup: ExitStack
    ) -> None:
        super().__init__(ROLE, lambda: nullcontext(engine))
        self.jobs: dict[str, Job[..., Any]] = {}
        self._scope = scope
        self._errors = errors
        self.hooks = registry.view(scope.has)
        self._booted = False
        self._loop_cleanup = cleanup.enter_context(ExitStack())
        # This one is left first, as its hooks may need the loop.
        self._cleanup = cleanup.enter_context(ExitStack())
        watch_coroutines()

    def discover(self) -> Program:
        """Leave out the jobs that are already defined, among which tests may have used a name twice."""
        path = sys.path[:]
        try:
            return discover(Code(), ignored=registry.snapshot())
        finally:
            sys.path[:] = path

    def find_jobs(self) -> None:
        """Of several jobs with one name, it takes the test's own, and then the latest."""
        self.jobs = {job.name: job for job in sorted(registry.jobs(), key=self._scope.has)}

    def boot(self) -> None:
        """This is left until jobs are first run, so that the test can prepare what the hooks need."""
        if not self._booted:
            self._booted = True
            program = self.discover()
            self._call_hooks(program.boot)
            self._cleanup.callback(self._call_hooks, program.shutdown)

    def _new_attempt(self, engine: InProcessEngine, task: Task) -> Attempt:
        return Attempt(task, self.jobs[task.job], engine.send, lambda: engine.now.wall, self.hooks)

    def _execute(self, attempt: Attempt) -> Outcome:
        is_async = traits_of(self.jobs[attempt.task.job].function).is_async
        outcome = self._run_async(attempt) if is_async else attempt.run(self._complete)
        self._errors.note(attempt, outcome)
        return outcome

    def _run_async(self, attempt: Attempt) -> Outcome:
        wait = partial(self._await, attempt.arun())
        if "django.db" not in sys.modules:
            return wait()
        from sched_jobs.django.connections import lending_transactions

        return lending_transactions(wait)

    def _call_hooks(self, hooks: list[Hook]) -> None:
        for hook in filter(self._scope.has, hooks):
            if iscoroutine(result := hook()):
                self._await(result)

    def _complete(self, _: Attempt, coroutine: Coroutine[Any, Any, T]) -> T:
        return self._await(coroutine)

    def _await(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """All hooks and jobs share it, as in a worker. It has a thread, as the test may be async."""
        loop = asyncio.new_event_loop()
        thread = Thread(target=loop.run_forever, name="sched-async-jobs", daemon=True)
        thread.start()
        self._loop_cleanup.callback(loop.close)
        self._loop_cleanup.callback(thread.join)
        self._loop_cleanup.callback(loop.call_soon_threadsafe, loop.stop)
        return loop
