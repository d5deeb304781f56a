"""A pool and its worker processes exchange these messages."""

import signal
import struct
from typing import Literal, NamedTuple

from msgspec import Struct

from sched_protocol.durations import format_duration
from sched_protocol.jobs import JobSpec
from sched_protocol.pool.messages import EventEmitted, Message, Outcome, ProgressReported, ReportLost, Task

from .config import Code

WORKER_ARGS = "SCHED_WORKER_ARGS"
MARK = "SCHED_WORKER_MARK"
"""Every process that a worker starts inherits this variable, by which it is found when the worker is gone."""
SOCKET = "pool.sock"
FORK_MESSAGE_BYTES = 128 * 1024
STACK_SIGNAL = signal.SIGUSR2
"""It makes a worker write down its stacks, even while C code holds the GIL."""

FLAG = b"\0\xfe\xffsched\xff\xfe\0"
HEADER = struct.Struct("<QHBI")
"""It follows FLAG in a worker's output: a run or zero, the size of what follows, its kind, and its thread."""
TEXT, END_OF_RUN, RECORD_PART, RECORD_END = range(4)
"""These are the kinds. A log record's parts join into a packed LogEntry."""

Halt = Literal["cancelled", "timed_out"]


def reason_for(ending: Halt, task: Task) -> str:
    return "cancelled" if ending == "cancelled" else f"timed out after {format_duration(task.timeout or 0)}"


class Role(Struct):
    """A role says what a worker loads and serves."""

    code: Code
    threads: int
    queues: list[str] | None
    excluded: list[str]
    """It serves those queues or, with None, all but these."""
    reports_sources: bool

    def serves(self, queue: str) -> bool:
        return queue not in self.excluded if self.queues is None else queue in self.queues


class WorkerArgs(Struct, tag=True):
    """A new worker starts from these alone."""

    role: Role
    folder: str
    journal: str
    crash_log: str
    """A file for why it cannot boot, or for its stacks when it is stuck or crashes."""
    tickets: int
    control: int
    parent_pipe: int
    output: int
    """The reading end of its own standard output."""

    @property
    def descriptors(self) -> tuple[int, ...]:
        """The worker inherits these."""
        return self.tickets, self.control, self.parent_pipe, self.output


class TemplateArgs(Struct, tag=True):
    """A template starts from these. Of the role, only what it loads counts."""

    role: Role
    crash_log: str
    requests: int
    """Each request for a fork brings a socket, on which the fork says Launched and gets BecomeWorker."""
    reports: int
    parent_pipe: int

    @property
    def descriptors(self) -> tuple[int, ...]:
        """The template inherits these."""
        return self.requests, self.reports, self.parent_pipe


class Launched(NamedTuple):
    pid: int
    born_at: float
    """A fork may have waited as a spare since then."""


class BecomeWorker(NamedTuple):
    """It comes with the descriptor for the worker's output, and then those of the arguments."""

    args: WorkerArgs
    mark: str


class Batch(Message):
    """The worker executes these runs one after another, each for a ticket."""

    tasks: list[Task]
    before: int
    """How many runs the worker was sent before. It counts on from there in its journal."""


class Start(Message):
    """The worker executes these shared runs side by side, each for a ticket."""

    tasks: list[Task]
    before: int
    confirm: bool


class Probe(Message):
    """It asks for a ProbeAnswered, once the worker has tried the tickets of all that it was sent."""


class Audit(Message):
    """It asks for an AuditReply, which follows all that the worker has said of its earlier runs."""

    number: int


class Shutdown(Message):
    pass


class HaltRun(Message):
    run: int
    attempt: int
    ending: Halt


class WithdrawHalt(Message):
    """The run has ended, so a HaltRun that still waits for it to begin can be forgotten."""

    run: int


class RenewAllowance(Message):
    """It renews the worker's allowance for results."""


class Booted(Message):
    jobs: list[JobSpec]
    notices: list[str]
    is_traced: bool = False


class StartConfirmed(Message):
    """It answers a Start that asks to be confirmed."""


class ProbeAnswered(Message):
    pass


class Spoiled(Message):
    """A job has changed the process in a way that cannot be undone."""

    cause: str


class SourcesLoaded(Message):
    """The worker has imported these files of the project."""

    paths: list[str]


class Preloaded(Message):
    """The template is ready to fork."""


class RunsDone(Message):
    outcomes: list[Outcome]


class AllowanceSpent(Message):
    """The worker has used up its allowance for results."""


class OutcomeHeld(Message):
    """The run has finished, and its outcome waits for a new allowance."""

    run: int


class HaltedAt(Message):
    run: int
    stack: str


class AuditReply(Message):
    number: int
    runs: list[int]
    """Those that the worker has yet to report."""


ToWorker = Batch | Start | Probe | Audit | ReportLost | Shutdown
Control = HaltRun | WithdrawHalt | RenewAllowance
"""These go through the control pipe, as the worker's main thread may be busy with a job."""
FromTemplate = SourcesLoaded | Preloaded
FromWorker = (
    Booted
    | StartConfirmed
    | ProbeAnswered
    | Spoiled
    | SourcesLoaded
    | RunsDone
    | AllowanceSpent
    | OutcomeHeld
    | HaltedAt
    | AuditReply
    | ProgressReported
    | EventEmitted
)
