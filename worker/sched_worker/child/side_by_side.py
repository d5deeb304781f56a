"""Async and threaded runs execute side by side in a worker, and each reports as soon as it ends.

A run's ticket is taken at the very moment that it begins. So the pool can take back all that a blocked event
loop has not come to.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING

from sched_protocol.pool.messages import Outcome, Task
from sched_worker.messages import Start

from .connection import OutcomeSender, Tickets
from .executor import Executor
from .output import Output
from .subprocesses import Subprocesses, watch_subprocesses

if TYPE_CHECKING:
    import asyncio


class SideBySide:
    def __init__(
        self, executor: Executor, output: Output, sender: OutcomeSender, tickets: Tickets, threads: int
    ) -> None:
        self._executor = executor
        self._output = output
        self._sender = sender
        self._tickets = tickets
        self._runner = executor.async_runner()  # A job on a thread may return a coroutine.
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="sched-job")
        self._waiting: deque[tuple[int, Task]] = deque()
        """These have yet to try their tickets, which they do in order. Each follows its number."""
        self._when_taken_up: list[Callable[[], None]] = []
        self._unreported: set[tuple[int, int]] = set()
        watch_subprocesses(self._runner.loop)

    def unreported_runs(self) -> list[int]:
        return [task.run for _, task in self._waiting] + [run for run, _ in self._unreported.copy()]

    def start(self, start: Start) -> None:
        for number, task in enumerate(start.tasks, start.before + 1):
            self._waiting.append((number, task))
            if len(self._waiting) > 1 or task.job in self._executor.async_jobs:
                self._add_asyncio_task()
            elif self._take_up_next():
                self._submit(task)

    def when_taken_up(self, callback: Callable[[], None]) -> None:
        if self._waiting:
            self._when_taken_up.append(callback)
        else:
            callback()

    def _take_up_next(self) -> Task | None:
        """Returns None if the pool has taken the run back."""
        number, task = self._waiting.popleft()
        has_ticket = False
        if not self._executor.is_spoiled:  # Else the pool has been told, and takes the ticket back.
            has_ticket = self._tickets.take()
            self._tickets.count_taken(number)
        if has_ticket:
            self._unreported.add((task.run, task.attempt))
        while self._when_taken_up and not self._waiting:
            self._when_taken_up.pop()()
        return task if has_ticket else None

    def _add_asyncio_task(self) -> None:
        has_begun: list[bool] = []

        def replace_if_unused(_: "asyncio.Task[None]") -> None:
            if not has_begun:  # A job cancelled every task on the loop.
                self._add_asyncio_task()

        self._runner.start(self._on_loop(has_begun)).add_done_callback(replace_if_unused)

    async def _on_loop(self, has_begun: list[bool]) -> None:
        has_begun.append(True)
        if (task := self._take_up_next()) is None:
            return
        if task.job not in self._executor.async_jobs:
            self._submit(task)
            return
        try:
            attempt = self._executor.begin(task)
            subprocesses = Subprocesses(task.run, self._output.capture)
            self._report(await self._runner.arun(attempt, subprocesses))
        finally:
            self._forget(task)

    def _submit(self, task: Task) -> None:
        future = self._threads.submit(copy_context().run, self._on_thread, task)
        future.add_done_callback(partial(self._forget, task))

    def _on_thread(self, task: Task) -> None:
        subprocesses = Subprocesses(task.run, self._output.capture)
        attempt = self._executor.begin(task)
        outcome = attempt.run(self._executor.complete)
        if attempt.is_halted:
            subprocesses.mark_for_kill()
            subprocesses.kill_all_marked()
        self._report(outcome)

    def _report(self, outcome: Outcome) -> None:
        self._executor.end(outcome)
        try:
            self._output.end_run(outcome.run)
        finally:
            self._sender.report(outcome)

    def _forget(self, task: Task, *_: object) -> None:
        """Its asyncio task or its call on a thread is over. If it has not reported, an audit finds it."""
        self._unreported.discard((task.run, task.attempt))
