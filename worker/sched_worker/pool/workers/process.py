"""The pool holds each worker process by its pipes and its files. This is the accounting's real port."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress

from sched_protocol.pool.messages import worker_id
from sched_protocol.wire import encode, frame
from sched_worker.messages import STACK_SIGNAL, Control, Role, ToWorker, WorkerArgs
from sched_worker.system.journal import Journal
from sched_worker.system.pipe_writer import PipeWriter
from sched_worker.system.pipes import kill_group_when_closed, open_pipe, read_all
from sched_worker.system.process_tree import kill_descendants, kill_marked, kill_trees
from sched_worker.system.reactor import Reactor

from .files import WorkerFiles
from .launcher import Launcher

_BIRTH_TIME_ERROR = 0.02  # the kernel counts in ticks of 10 ms


class WorkerProcess:
    def __init__(
        self,
        reactor: Reactor,
        launcher: Launcher,
        send: Callable[[int, ToWorker], None],
        *,
        role: Role,
        folder: str,
        pool: str,
        mark: str,
    ) -> None:
        """Raises OSError, and then leaves nothing behind."""
        self._send = send
        self.mark = mark
        self.files = WorkerFiles.of(folder, mark)
        with ExitStack() as theirs, ExitStack() as ours, ExitStack() as on_failure:
            on_failure.callback(self.files.remove)
            self.journal = Journal.create(self.files.journal)
            ours.callback(self.journal.close)
            self._tickets_out, self._tickets_in = open_pipe(ours, ours)
            control, control_in = open_pipe(theirs, ours)
            self._control = PipeWriter(reactor, control_in)
            ours.callback(self._control.abandon)
            parent_pipe, _ = open_pipe(theirs, ours)
            self.output, output = open_pipe(ours, ours)
            for descriptor in self._tickets_out, self.output:
                os.set_blocking(descriptor, False)
            args = WorkerArgs(
                role=role,
                folder=folder,
                journal=self.files.journal,
                crash_log=self.files.crash_log,
                tickets=self._tickets_out,
                control=control,
                parent_pipe=parent_pipe,
                output=self.output,
            )
            self.started_at = reactor.wall_time()
            self.pid, self._born_at = launcher.launch(args, mark, output)
            self.id = self.journal.worker = worker_id(self.pid, pool)
            kill_group_when_closed(parent_pipe, self.pid)
            on_failure.pop_all()
            self._resources = ours.pop_all()

    def send(self, message: ToWorker) -> None:
        self._send(self.pid, message)

    def issue_tickets(self, count: int) -> None:
        """The pipe is empty, and even the smallest holds a batch's tickets, so this cannot block."""
        os.write(self._tickets_in, bytes(count))

    def recall_tickets(self, most: int) -> int:
        try:
            return len(os.read(self._tickets_out, most))
        except BlockingIOError:
            return 0

    def read_output(self) -> bytes:
        return read_all(self.output)

    def control(self, message: Control) -> None:
        self._control.write(frame(encode(message)))

    def crash_log(self) -> str:
        return self.files.read_crash_log()

    def memory(self) -> int:
        import psutil

        try:
            return psutil.Process(self.pid).memory_info().rss
        except psutil.Error:
            return 0

    def dump_stacks(self) -> None:
        with suppress(OSError):
            os.kill(self.pid, STACK_SIGNAL)

    def kill(self) -> None:
        kill_trees([self.pid])

    def kill_descendants(self, since: float) -> None:
        kill_descendants(self.pid, self.mark, born_after=since - self._born_at - _BIRTH_TIME_ERROR)

    def kill_marked(self) -> None:
        kill_marked({self.mark}, {self.pid})

    def close(self) -> None:
        self._resources.close()
