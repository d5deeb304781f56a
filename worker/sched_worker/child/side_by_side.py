"""Async and threaded runs execute side by side in a worker, and each reports as soon as it ends."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

from sched_protocol.pool.messages import Outcome, Task

from .attempt import was_halted
from .capture import OutputCapture
from .connection import OutcomeSender
from .executor import Executor
from .subprocesses import Subprocesses


class SideBySide:
    def __init__(
        self, executor: Executor, capture: OutputCapture, sender: OutcomeSender, threads: int
    ) -> None:
        self._executor = executor
        self._capture = capture
        self._sender = sender
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="sched-job")
        self._unreported: set[tuple[int, int]] = set()

    def unreported_runs(self) -> list[int]:
        return [run for run, _ in self._unreported.copy()]

    def start(self, task: Task) -> None:
        self._unreported.add((task.run, task.attempt))
        if task.job in self._executor.async_jobs:
            self._executor.async_runner().start(task.run, self._on_loop(task), partial(self._note_end, task))
        else:
            future = self._threads.submit(copy_context().run, self._on_thread, task)
            future.add_done_callback(lambda _: self._note_end(task, was_cancelled=False))

    def _on_thread(self, task: Task) -> None:
        subprocesses = Subprocesses(task.run, self._capture)
        if was_halted(outcome := self._executor.begin(task).run()):
            subprocesses.mark_for_kill()
            subprocesses.kill_all_marked()
        self._report(outcome)

    async def _on_loop(self, task: Task) -> None:
        attempt = self._executor.begin(task)
        self._report(
            await self._executor.async_runner().execute(attempt, Subprocesses(task.run, self._capture))
        )

    def _report(self, outcome: Outcome) -> None:
        self._executor.end(outcome.run)
        if not self._executor.executing:
            self._capture.restore_streams()
        try:
            self._capture.end_run(outcome.run)
        finally:
            self._sender.report(outcome)
            self._unreported.remove((outcome.run, outcome.attempt))

    def _note_end(self, task: Task, was_cancelled: bool) -> None:
        """Its asyncio task or its call on a thread is over. If it has not reported, an audit finds it."""
        if (attempt := (task.run, task.attempt)) not in self._unreported:
            return
        if was_cancelled and task.run not in self._executor.executing:
            self.start(task)  # A job cancelled every task on the loop, before this one had begun.
        else:
            self._unreported.remove(attempt)
