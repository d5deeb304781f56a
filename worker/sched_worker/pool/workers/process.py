"""The pool holds each worker process by its pipes and its files. This is the accounting's real port."""

import fcntl
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from sched_protocol.limits import MIB, TRACEBACK_CHARACTERS
from sched_protocol.pool.messages import worker_id
from sched_protocol.text import clip
from sched_protocol.wire import encode, frame
from sched_worker.messages import STACK_SIGNAL, Control, Role, ToWorker, WorkerArgs
from sched_worker.system.journal import Journal
from sched_worker.system.pipe_writer import PipeWriter
from sched_worker.system.process_tree import kill_descendants, kill_marked, kill_trees
from sched_worker.system.reactor import Reactor

from .launcher import Launcher

JOURNAL_SUFFIX = ".journal"
_BIRTH_TIME_ERROR = 0.02  # the kernel counts in ticks of 10 ms
_buffer = memoryview(bytearray(MIB))  # no pipe holds more, so one read never cuts a tag in two


class WorkerFiles(NamedTuple):
    journal: str
    crash_log: str

    @classmethod
    def of(cls, folder: str, mark: str) -> "WorkerFiles":
        stem = os.path.join(folder, mark)
        return cls(journal=stem + JOURNAL_SUFFIX, crash_log=stem + ".last")

    def remove(self) -> None:
        for path in self:
            with suppress(OSError):
                os.remove(path)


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
            self._tickets_out, self._tickets_in = _pipe(ours, ours)
            control, control_in = _pipe(theirs, ours)
            self._control = PipeWriter(reactor, control_in)
            ours.callback(self._control.abandon)
            parent_pipe, _ = _pipe(theirs, ours)
            self.output, output = _pipe(ours, ours)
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
            self.started_at = time.time()
            self.pid = launcher.launch(args, mark, output)
            self.id = self.journal.worker = worker_id(self.pid, pool)
            _kill_group_when_closed(parent_pipe, self.pid)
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
        try:
            return bytes(_buffer[: os.readv(self.output, [_buffer])])
        except BlockingIOError:
            return b""

    def control(self, message: Control) -> None:
        self._control.write(frame(encode(message)))

    def crash_log(self) -> str:
        try:
            with open(self.files.crash_log, errors="replace") as file:
                return clip(file.read(MIB).strip(), TRACEBACK_CHARACTERS)
        except OSError:
            return ""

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
        kill_descendants(self.pid, self.mark, born_after=since - self.started_at - _BIRTH_TIME_ERROR)

    def kill_marked(self) -> None:
        kill_marked({self.mark}, {self.pid})

    def close(self) -> None:
        self._resources.close()


def _pipe(reading: ExitStack, writing: ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    reading.callback(os.close, read_end)
    writing.callback(os.close, write_end)
    return read_end, write_end


def _kill_group_when_closed(reading_end: int, group: int) -> None:
    """Have the kernel kill the worker and its children when the pool dies, even if C code holds the GIL.

    Elsewhere the worker's control thread does that, when it can.
    """
    if sys.platform == "linux":
        fcntl.fcntl(reading_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(reading_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reading_end, fcntl.F_SETFL, os.O_ASYNC)
