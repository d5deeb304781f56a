"""A worker process boots the user's code, and then executes what its pool hands it."""

import faulthandler
import os
import signal
import threading
from types import CoroutineType
from typing import TYPE_CHECKING

import msgspec

from sched_jobs.define.registry import Hook
from sched_protocol.pool.messages import Task
from sched_protocol.wire import Deframer
from sched_worker import messages
from sched_worker.config import BootError
from sched_worker.discovery import Program, discover
from sched_worker.system.journal import Journal

from .attempt import describe
from .capture import OutputCapture
from .connection import OutcomeSender, PoolConnection
from .executor import Executor

if TYPE_CHECKING:
    from .side_by_side import SideBySide

_decode_control = msgspec.msgpack.Decoder(messages.Control).decode


class Worker:
    def __init__(self, args: messages.WorkerArgs) -> None:
        self._args = args
        for descriptor in args.descriptors:
            os.set_inheritable(descriptor, False)
        self._crash_log = os.open(args.crash_log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.enable(self._crash_log)
        faulthandler.register(messages.STACK_SIGNAL, self._crash_log)
        self._capture = OutputCapture(args.output, args.descriptors)
        self._journal = Journal(args.journal)
        self._connection = PoolConnection()
        self._sender = OutcomeSender(self._connection.send)
        self._executor = Executor(self._connection)
        self._side_by_side: SideBySide | None = None

    def serve(self) -> int:
        threading.Thread(target=self._read_control_pipe, name="sched-control", daemon=True).start()
        self._connection.connect(self._args.folder)  # It waits even for a dead pool, so the thread is first.
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Else it ends the main thread alone, and runs hang.
        self._capture.install()
        try:
            program = self._boot()
        except BootError as error:
            os.write(self._crash_log, str(error).encode(errors="backslashreplace"))
            return 1
        while not isinstance(message := self._receive(), messages.Shutdown):
            match message:
                case messages.Batch():
                    self._execute_batch(message.tasks)
                case messages.Start():
                    self._start_side_by_side(message)
                case messages.Audit():
                    unreported = self._side_by_side.unreported_runs() if self._side_by_side else []
                    self._sender.answer_audit(message.number, unreported)
        for hook in program.shutdown:
            if failure := self._call_hook(hook):
                print(failure)
        self._connection.close()
        return 0

    def _boot(self) -> Program:
        program = discover(self._args.code)
        self._executor.add_jobs(program.jobs)
        for hook in program.boot:
            if failure := self._call_hook(hook):
                raise BootError(failure)
        self._capture.tap_logging()
        self._connection.introduce(
            messages.Booted([job.spec for job in program.jobs.values()], program.notices)
        )
        return program

    def _call_hook(self, hook: Hook) -> str | None:
        try:
            if isinstance(result := hook(), CoroutineType):
                self._executor.async_runner().complete(result)
        except BaseException as error:
            error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
            headline, traceback = describe(error)
            name = f"{hook.__module__}.{getattr(hook, '__qualname__', hook)}"
            return f"the hook {name} failed: {headline}\n{traceback}".rstrip()
        return None

    def _receive(self) -> messages.ToWorker:
        if runner := self._executor.runner:
            runner.await_message()
        return self._connection.receive()

    def _execute_batch(self, tasks: list[Task]) -> None:
        executor = self._executor
        self._journal.clear()
        outcomes = []
        for task in tasks:
            try:
                if not os.read(self._args.tickets, 1):
                    break
            except BlockingIOError:  # The pool has taken the other tickets back.
                break
            attempt = executor.begin(task)
            if task.job in executor.async_jobs:
                runner = executor.async_runner()
                outcome = runner.complete(runner.execute(attempt), task.run)
            else:
                outcome = attempt.run()
            executor.end(task.run)
            is_usable = self._capture.end_sole_run(task.run)
            is_recorded = self._journal.append(outcome)
            if not is_usable:
                os._exit(0)  # The pool reads the journal, and starts another worker.
            outcomes.append(outcome)
            if not is_recorded:
                break
        self._connection.send(messages.RunsDone(outcomes))

    def _start_side_by_side(self, start: messages.Start) -> None:
        self._journal.taken = start.before + len(start.tasks)
        if self._side_by_side is None:  # A worker that gets only batches is spared these imports.
            from .side_by_side import SideBySide
            from .subprocesses import watch_popen

            watch_popen()
            self._side_by_side = SideBySide(self._executor, self._capture, self._sender, self._args.threads)
        for task in start.tasks:
            self._side_by_side.start(task)
        if start.confirm:
            self._connection.send(messages.StartConfirmed())

    def _read_control_pipe(self) -> None:
        deframer = Deframer()
        try:
            while data := os.read(self._args.control, 4096):
                for message in map(_decode_control, deframer.feed(data)):
                    match message:
                        case messages.HaltRun():
                            self._executor.halt(message)
                        case messages.WithdrawHalt():
                            self._executor.withdraw_halt(message.run)
                        case messages.RenewAllowance():
                            self._sender.renew()
        except OSError:
            return  # A job closed the pipe, so the worker ends after that job.
        os.killpg(0, signal.SIGKILL)  # The pool is gone.
