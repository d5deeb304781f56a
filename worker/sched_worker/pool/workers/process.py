"""One worker process, as its pool holds it: its pipes, its files and its death."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import msgspec

from sched_protocol.limits import MIB, TRACEBACK_CHARACTERS
from sched_protocol.pool.messages import worker_id
from sched_protocol.text import clip
from sched_protocol.wire import encode, frame
from sched_worker.config import PoolConfig
from sched_worker.messages import MARK, WORKER_ARGS, Control, WorkerArgs
from sched_worker.system.journal import Journal
from sched_worker.system.pipe_writer import PipeWriter
from sched_worker.system.process_tree import kill_marked, kill_trees
from sched_worker.system.reactor import Reactor

JOURNAL_SUFFIX = ".journal"
_CRASH_LOG_SUFFIX = ".last"
_buffer = memoryview(bytearray(MIB))  # no pipe holds more, so one read never cuts a mark in two


class WorkerProcess:
    def __init__(self, config: PoolConfig, reactor: Reactor, folder: str, pool: str, mark: str) -> None:
        """Raises OSError, and then leaves nothing behind."""
        self.mark = mark
        self.files = files_of(folder, mark)
        with ExitStack() as theirs, ExitStack() as ours, ExitStack() as on_failure:
            on_failure.callback(remove, self.files)
            self.journal = Journal.create(self.files[0])
            ours.callback(self.journal.close)
            self._tickets_out, self._tickets_in = _pipe(ours, ours)
            control, control_in = _pipe(theirs, ours)
            self._control = PipeWriter(reactor, control_in)
            ours.callback(self._control.abandon)
            parent_pipe, _ = _pipe(theirs, ours)
            self.output, output = _pipe(ours, ours)
            for descriptor in self._tickets_out, self.output:
                os.set_blocking(descriptor, False)
            inherited = self._tickets_out, control, parent_pipe, self.output
            args = WorkerArgs(config.code, config.threads, folder, *self.files, *inherited)
            self.started_at = time.time()
            popen = subprocess.Popen(
                [sys.executable, "-P", "-m", "sched_worker"],
                env=os.environ | {WORKER_ARGS: msgspec.json.encode(args).decode(), MARK: mark},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=inherited,
                start_new_session=True,
            )
            popen.returncode = 0  # the loop reaps it, and Popen must not try
            self.pid = popen.pid
            self.id = self.journal.worker = worker_id(self.pid, pool)
            _kill_group_when_closed(parent_pipe, self.pid)
            on_failure.pop_all()
            self._resources = ours.pop_all()

    def issue_tickets(self, count: int) -> None:
        """The pipe is empty, and even the smallest holds a batch's tickets, so this cannot block."""
        os.write(self._tickets_in, bytes(count))

    def recall_tickets(self, most: int) -> int:
        """How many came back. So many of the last runs will never start."""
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
            with open(self.files[1], errors="replace") as file:
                return clip(file.read(MIB).strip(), TRACEBACK_CHARACTERS)
        except OSError:
            return ""

    def memory(self) -> int:
        import psutil

        try:
            return psutil.Process(self.pid).memory_info().rss
        except psutil.Error:
            return 0

    def signal(self, number: int) -> None:
        with suppress(OSError):
            os.kill(self.pid, number)

    def kill(self) -> None:
        kill_trees([self.pid])

    def kill_marked(self) -> None:
        kill_marked({self.mark}, {self.pid})

    def close(self) -> None:
        self._resources.close()


def files_of(folder: str, mark: str) -> tuple[str, str]:
    return os.path.join(folder, mark + JOURNAL_SUFFIX), os.path.join(folder, mark + _CRASH_LOG_SUFFIX)


def remove(paths: tuple[str, ...]) -> None:
    for path in paths:
        with suppress(OSError):
            os.remove(path)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"was killed by {name}"


def _pipe(reading: ExitStack, writing: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    reading.callback(os.close, ends[0])
    writing.callback(os.close, ends[1])
    return ends


def _kill_group_when_closed(reading_end: int, group: int) -> None:
    """Have the kernel kill the worker and its children when the pool dies, even if C code holds the GIL.

    Elsewhere the worker's control thread does that, when it can.
    """
    if sys.platform == "linux":
        fcntl.fcntl(reading_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(reading_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reading_end, fcntl.F_SETFL, os.O_ASYNC)
