"""The worker process: boots the user's code, then executes what its pool hands it."""

import faulthandler
import os
import signal
import sys
import threading
from contextvars import copy_context
from functools import cached_property, partial
from types import CoroutineType, FrameType
from typing import TYPE_CHECKING

import msgspec

from sched_jobs.define.registry import Hook
from sched_protocol.pool.messages import Outcome, Task
from sched_protocol.wire import Deframer
from sched_worker.config import BootError
from sched_worker.discovery import discover
from sched_worker.messages import (
    STACK_SIGNAL,
    Audit,
    Batch,
    Booted,
    Control,
    HaltedAt,
    HaltRun,
    RenewAllowance,
    RunsDone,
    Shutdown,
    Start,
    StartConfirmed,
    ToWorker,
    WithdrawHalt,
    WorkerArgs,
)
from sched_worker.system.journal import Journal

from .attempt import Attempt, describe, describe_stack, is_async, was_halted
from .capture import OutputCapture
from .connection import OutcomeSender, PoolConnection

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

    from .event_loop import AsyncRunner
    from .subprocesses import Subprocesses

_decode_control = msgspec.msgpack.Decoder(Control).decode


class Worker:
    def __init__(self, args: WorkerArgs) -> None:
        self._args = args
        inherited = [args.tickets, args.control, args.parent_pipe, args.output]
        for descriptor in inherited:
            os.set_inheritable(descriptor, False)
        self._crash_log = os.open(args.crash_log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.enable(self._crash_log)
        faulthandler.register(STACK_SIGNAL, self._crash_log)
        self._capture = OutputCapture(args.output, inherited)
        self._journal = Journal(args.journal)
        self._runner: AsyncRunner | None = None
        self._executing: dict[int, tuple[Attempt, int]] = {}
        """With the thread of each."""
        self._unreported: set[tuple[int, int]] = set()
        """The attempts side by side that will still report."""
        self._stops: dict[int, HaltRun] = {}
        self._is_fork = False
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_fork", True))

    def serve(self) -> int:
        threading.Thread(target=self._obey_control, name="sched-control", daemon=True).start()
        self._connection = PoolConnection(self._args.folder)  # only now, as it waits even for a dead pool
        self._outcome_sender = OutcomeSender(self._connection.tell)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # else it ends the main thread alone, and runs hang
        self._capture.install()
        try:
            self._boot()
        except BootError as error:
            os.write(self._crash_log, str(error).encode(errors="backslashreplace"))
            return 1
        while not isinstance(message := self._receive(), Shutdown):
            match message:
                case Batch():
                    self._execute_in_turn(message.tasks)
                case Start():
                    self._start_side_by_side(message)
                case Audit():
                    self._outcome_sender.account(message.number, [run for run, _ in self._unreported.copy()])
        for hook in self._program.shutdown:
            if failure := self._call_hook(hook):
                print(failure)
        self._connection.close()
        return 0

    def _boot(self) -> None:
        self._program = program = discover(self._args.code)
        self._async_jobs = {name for name, job in program.jobs.items() if is_async(job)}
        for hook in program.boot:
            if failure := self._call_hook(hook):
                raise BootError(failure)
        self._capture.tap_logging()
        self._connection.introduce(Booted([job.spec for job in program.jobs.values()], program.notices))

    def _call_hook(self, hook: Hook) -> str | None:
        try:
            if isinstance(result := hook(), CoroutineType):
                self._async_runner().complete(result)
        except BaseException as error:
            error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
            headline, traceback = describe(error)
            name = f"{hook.__module__}.{getattr(hook, '__qualname__', hook)}"
            return f"the hook {name} failed: {headline}\n{traceback}".rstrip()
        return None

    def _receive(self) -> ToWorker:
        if self._runner:
            self._runner.await_message()
        return self._connection.receive()

    def _execute_in_turn(self, tasks: list[Task]) -> None:
        self._journal.clear()
        outcomes = []
        for task in tasks:
            if not self._take_ticket():
                break
            attempt = self._begin(task)
            if task.job in self._async_jobs:
                outcome = self._async_runner().complete(self._await(attempt), task.run)
            else:
                outcome = attempt.run()
            if self._is_fork:  # the job forked, and its child came back here
                os._exit(0)
            del self._executing[task.run]
            is_sound = self._capture.end_sole_run(task.run)
            is_recorded = self._journal.append(outcome)
            if not is_sound:
                os._exit(0)  # the pool reads the journal, and starts another worker
            outcomes.append(outcome)
            if not is_recorded:
                break
        self._connection.tell(RunsDone(outcomes))

    def _start_side_by_side(self, start: Start) -> None:
        self._journal.taken = start.before + len(start.tasks)
        for task in start.tasks:
            self._start(task)
        if start.confirm:
            self._connection.tell(StartConfirmed())

    def _start(self, task: Task) -> None:
        self._unreported.add((task.run, task.attempt))
        if task.job in self._async_jobs:
            self._async_runner().start(task.run, self._execute_on_loop(task), partial(self._note_end, task))
        else:
            future = self._threads.submit(copy_context().run, self._execute_on_thread, task)
            future.add_done_callback(lambda _: self._note_end(task, False))

    def _note_end(self, task: Task, was_cancelled: bool) -> None:
        """Its asyncio task or its call on a thread is over. If it has not reported, an audit finds it."""
        if (attempt := (task.run, task.attempt)) not in self._unreported:
            return
        if was_cancelled and task.run not in self._executing:
            self._start(task)  # a job cancelled every task on the loop, before this one had begun
        else:
            self._unreported.remove(attempt)

    def _execute_on_thread(self, task: Task) -> None:
        subprocesses = self._subprocesses_of(task)
        if was_halted(outcome := self._begin(task).run()):
            subprocesses.mark_for_kill()
            subprocesses.kill_all_marked()
        self._report(outcome)

    async def _execute_on_loop(self, task: Task) -> None:
        self._report(await self._await(self._begin(task), self._subprocesses_of(task)))

    async def _await(self, attempt: Attempt, subprocesses: "Subprocesses | None" = None) -> Outcome:
        return await self._async_runner().loop.contain(attempt.arun(), subprocesses)

    def _subprocesses_of(self, task: Task) -> "Subprocesses":
        from .subprocesses import Subprocesses

        return Subprocesses(task.run, self._capture)

    def _report(self, outcome: Outcome) -> None:
        if self._is_fork:
            os._exit(0)
        del self._executing[outcome.run]
        if not self._executing:
            self._capture.restore_streams()
        try:
            self._capture.end_run(outcome.run)
        finally:
            self._outcome_sender.report(outcome)
            self._unreported.remove((outcome.run, outcome.attempt))

    def _take_ticket(self) -> bool:
        try:
            return bool(os.read(self._args.tickets, 1))
        except BlockingIOError:
            return False

    def _begin(self, task: Task) -> Attempt:
        attempt = Attempt(task, self._program.jobs[task.job], self._connection.tell)
        self._executing[task.run] = attempt, threading.get_ident()
        if self._stops:
            self._halt(task.run)
        return attempt

    def _obey_control(self) -> None:
        deframer = Deframer()
        try:
            while data := os.read(self._args.control, 4096):
                for message in deframer.feed(data):
                    self._obey(_decode_control(message))
        except OSError:
            return  # a job closed the pipe, so the worker ends after that job
        os.killpg(0, signal.SIGKILL)  # the pool is gone

    def _obey(self, message: Control) -> None:
        match message:
            case HaltRun():
                self._stops[message.run] = message
                self._halt(message.run)
            case WithdrawHalt():
                self._stops.pop(message.run, None)
            case RenewAllowance():
                self._outcome_sender.renew()

    def _halt(self, run: int) -> None:
        """A stop can overtake its run, so the run's start looks for one too."""
        if (executing := self._executing.get(run)) is None or (stop := self._stops.pop(run, None)) is None:
            return
        attempt, thread = executing
        if stop.attempt == attempt.task.attempt:
            frames = self._runner.frames(run) if self._runner else []
            stack = describe_stack(frames or _frames_from(sys._current_frames().get(thread)))
            attempt.halt(stop.ending, stack)
            if self._runner:
                self._runner.cancel(run)
            self._connection.tell(HaltedAt(run, stack))

    def _async_runner(self) -> "AsyncRunner":
        if self._runner is None:
            from .event_loop import AsyncRunner

            self._runner = AsyncRunner(self._connection)
        return self._runner

    @cached_property
    def _threads(self) -> "ThreadPoolExecutor":
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(self._args.threads, thread_name_prefix="sched-job")


def _frames_from(innermost: FrameType | None) -> list[FrameType]:
    frames = []
    while innermost:
        frames.append(innermost)
        innermost = innermost.f_back
    return frames[::-1]
