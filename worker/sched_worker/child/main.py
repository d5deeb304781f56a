"""A worker process boots the user's code, and then executes what its pool hands it."""

import faulthandler
import os
import signal
from _thread import start_new_thread
from collections.abc import Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from sched_jobs.tracing import tracers
from sched_protocol.pool.messages import ReportLost
from sched_protocol.wire import Deframer
from sched_worker import messages
from sched_worker.config import BootError
from sched_worker.discovery import Program, discover
from sched_worker.discovery.hints import described_spec
from sched_worker.discovery.loaded import LoadedSources
from sched_worker.system.journal import Journal

from .attempt import call_hook
from .connection import OutcomeSender, PoolConnection, Tickets
from .executor import Executor
from .output import Output

if TYPE_CHECKING:
    from .side_by_side import SideBySide

_decode_control = msgspec.msgpack.Decoder(messages.Control).decode


class Worker:
    """A template makes and loads one too, which each of its forks then serves with."""

    def __init__(self, crash_log: str) -> None:
        """This prepares the process for the user's code. It starts no thread, and connects to nothing."""
        self._crash_log = _open_crash_log(crash_log)
        faulthandler.enable(self._crash_log)
        faulthandler.register(messages.STACK_SIGNAL, self._crash_log)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Else it ends the main thread alone, and runs hang.
        self._output = Output()
        self._connection = PoolConnection()
        self._sender = OutcomeSender(self._connection.send)
        self._executor = Executor(self._connection)
        self._side_by_side: SideBySide | None = None
        self._program: Program | None = None
        self.sources = LoadedSources()

    def load(self, role: messages.Role) -> Program:
        """Import the code, once. Raises BootError."""
        if self._program is None:
            self._program = discover(role.code, threads=role.threads)
            self._executor.add_jobs(self._program.jobs)
        return self._program

    def note_boot_error(self, error: BootError) -> None:
        os.write(self._crash_log, str(error).encode(errors="backslashreplace"))

    def after_fork(self, crash_log: str) -> None:
        os.dup2(own := _open_crash_log(crash_log), self._crash_log, inheritable=False)
        os.close(own)
        self._executor.after_fork()

    def serve(self, args: messages.WorkerArgs) -> int:
        self._args = args
        self._role = args.role
        for descriptor in args.descriptors:
            os.set_inheritable(descriptor, False)
        self._output.capture.watch(args.output, args.descriptors)
        self._journal = Journal(args.journal)
        self._tickets = Tickets(args.tickets, self._journal)
        # gevent cannot patch a process in which `threading` knows a second thread.
        start_new_thread(self._read_control_pipe, ())
        self._connection.connect(self._args.folder)  # It waits even for a dead pool, so the thread is first.
        try:
            program = self._boot()
        except BootError as error:
            self.note_boot_error(error)
            if self._role.reports_sources:
                self._report_sources(error)
                self._connection.close()
            return 1
        while not isinstance(message := self._receive(), messages.Shutdown):
            match message:
                case messages.Batch():
                    self._execute_batch(message)
                case messages.Start():
                    self._start_side_by_side(message)
                case messages.Probe():
                    self._send_when_taken_up(messages.ProbeAnswered())
                case messages.Audit():
                    unreported = self._side_by_side.unreported_runs() if self._side_by_side else []
                    self._sender.answer_audit(message.number, unreported)
                case ReportLost():
                    self._executor.report_lost(message.attempts)
        for hook in program.shutdown:
            if failure := call_hook(hook, self._complete):
                print(failure)
        tracers.flush()  # A thread that a job has left can keep the SDKs' own exit handlers from running.
        self._connection.close()
        return 0

    def _boot(self) -> Program:
        program = self.load(self._role).serving(self._role.serves)
        for hook in program.boot:
            if failure := call_hook(hook, self._complete):
                raise BootError(failure)
        self._executor.end_boot()
        self._output.end_boot(program.jobs.values())
        if self._role.reports_sources:
            self._report_sources()
            self._executor.after_run = self._report_sources
        specs = [described_spec(job) for job in program.jobs.values()]
        self._connection.introduce(messages.Booted(specs, program.notices, is_traced=bool(tracers.tracers)))
        return program

    def _complete(self, work: Coroutine[Any, Any, Any]) -> None:
        self._executor.async_runner().complete(work)

    def _report_sources(self, error: BaseException | None = None) -> None:
        if paths := self.sources.new(error):
            self._connection.send(messages.SourcesLoaded(paths))

    def _receive(self) -> messages.ToWorker:
        if (runner := self._executor.runner) and not runner.loop.is_closed():
            runner.run_until(self._connection.has_message)
        return self._connection.receive()

    def _execute_batch(self, batch: messages.Batch) -> None:
        executor = self._executor
        self._journal.clear()
        self._tickets.count_taken(batch.before + len(batch.tasks))
        outcomes = []
        for task in batch.tasks:
            if executor.is_spoiled or not self._tickets.take():
                break
            outcome = executor.execute_alone(task)
            executor.end(outcome)
            is_usable = self._output.end_sole_run(task.run)
            is_recorded = self._journal.append(outcome)
            if not is_usable:
                tracers.flush()
                os._exit(0)  # The pool reads the journal, and starts another worker.
            outcomes.append(outcome)
            if not is_recorded:
                break
        self._connection.send(messages.RunsDone(outcomes))

    def _start_side_by_side(self, start: messages.Start) -> None:
        if self._side_by_side is None:  # A worker that gets only batches is spared these imports.
            from .side_by_side import SideBySide

            self._side_by_side = SideBySide(
                self._executor, self._output, self._sender, self._tickets, self._role.threads
            )
        self._side_by_side.start(start)
        if start.confirm:
            self._send_when_taken_up(messages.StartConfirmed())

    def _send_when_taken_up(self, message: messages.FromWorker) -> None:
        if self._side_by_side:
            self._side_by_side.when_taken_up(partial(self._connection.send, message))
        else:
            self._connection.send(message)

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


def _open_crash_log(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
