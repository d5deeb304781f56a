"""The engine sends commands to a pool of workers, and the pool sends events back.

A field that is added goes last and has a default, so that a peer of an earlier release can do without it.
A message whose tag is not its name keeps the tag of release 0.1.0, whose peers must still understand it.
"""

from typing import Literal

from msgspec import Struct

from sched_protocol.jobs import Id, Instant, JobSpec, Seconds
from sched_protocol.records import Ending, Progress
from sched_protocol.schedules import Schedule
from sched_protocol.text import one_line


class RunDetails(Struct, array_like=True, gc=False):
    """These are the facts of a run that only tracers need."""

    queue: str
    due_at: float
    schedule: str | None
    """The name of the schedule that made the run: "" for the one in the job's code."""
    rule: Schedule | None


class Task(Struct, array_like=True, gc=False):
    """A task is one attempt that a worker is to make."""

    run: int
    attempt: int
    job: str
    call: bytes
    scheduled_for: float | None = None
    timeout: float | None = None
    meta: bytes | None = None
    retries_left: int = 0
    details: RunDetails | None = None
    """Only a worker that is traced gets them."""
    log: bytes | None = None
    """This is a workflow's log, once it has one."""
    waits: int = 0
    """`attempt` also rises at each wait of a workflow, to tell its replays apart. Users see it less these."""


class Outcome(Struct, array_like=True, gc=False):
    """An outcome says how an attempt ended. A success has an error if its result could not be carried."""

    run: Id
    attempt: Id
    ending: Ending | Literal["unfit", "suspended"]
    """If the arguments were `unfit` for the worker's code, the job was not called, and no attempt counts.
    A workflow that is `suspended` goes on with the same attempt after its wait."""
    started_at: Instant
    finished_at: Instant
    result: bytes | None = None
    error: str | None = None
    traceback: str | None = None
    retryable: bool = True
    retry_after: Seconds = 0.0
    is_lost: bool = False
    """Whether its worker died first, so that this is not the worker's own account."""
    error_types: tuple[str, ...] = ()
    commands: bytes | None = None
    """These are a workflow's packed `Commands`."""


class LostAttempt(Struct, array_like=True):
    task: Task
    """It has no arguments."""
    outcome: Outcome
    is_final: bool
    """Whether the run ended with it."""


class Message(Struct, tag=True, array_like=True):
    pass


class Execute(Message):
    worker: str
    tasks: list[Task]
    shared: bool
    """Whether the tasks start together, beside others, or one after another on the main thread."""
    confirm: bool = False
    """Whether the engine waits for a TasksTaken before it sends this worker more."""


class Cancel(Message):
    worker: str
    run: int
    attempt: int


class ReloadWorkers(Message):
    pass


class ReportLost(Message):
    """The worker is to tell its tracers of these attempts, whose own workers died."""

    worker: str
    attempts: list[LostAttempt]


WorkerCommand = Execute | Cancel | ReportLost
PoolCommand = WorkerCommand | ReloadWorkers


class JobsDefined(Message, tag="Defined"):
    """This event lists the jobs of a booted start or reload. They replace those of the same code id."""

    code_id: str | None
    jobs: list[JobSpec]


class WorkerStarted(Message):
    worker: str
    pid: int
    host: str
    started_at: Instant
    queues: list[str] | None
    """None means all queues but the excluded ones."""
    excluded: list[str]
    threads: int
    async_limit: int
    confirms: bool = False
    """Whether its pool can be asked to confirm."""
    generation: int = 0
    """The workers of a pool that have the same number have loaded the same code."""


class WorkerReady(Message):
    worker: str
    jobs: frozenset[str]
    is_traced: bool = False
    """Whether it has a tracer. Only then is it sent runs' details, and ReportLost."""


class WorkerDraining(Message):
    worker: str


class WorkerBlocked(Message):
    """The worker does not begin what it is sent or, without `is_blocked`, does so again."""

    worker: str
    is_blocked: bool


class WorkerGone(Message):
    """A worker has exited. The outcomes and returns of all its attempts come before this."""

    worker: str


class MemorySampled(Message, tag="Measured"):
    worker: str
    memory: int


class TasksTaken(Message, tag="Taken"):
    """The worker has taken up all that it was sent. This is sent only when an Execute asks for it."""

    worker: str


class AttemptsEnded(Message, tag="Ended"):
    worker: str
    outcomes: list[Outcome]


class AttemptsReturned(Message, tag="Returned"):
    """These attempts never started, and never will."""

    worker: str
    attempts: list[tuple[int, int]]


class LogEntry(Struct, array_like=True, gc=False):
    """This is one record that a job has logged or, with no logger, some text that it has printed."""

    message: str
    level: int = 20
    """The numbers are those of `logging`, which is too slow to import here. This one is INFO."""
    logger: str | None = None
    fields: str | None = None
    """A JSON object."""
    is_formatted: bool = False
    """Whether the application's own formatter made the message."""

    @classmethod
    def printed(cls, text: str) -> "LogEntry":
        return cls(text.removesuffix("\n"))

    def __str__(self) -> str:
        if self.logger is None or self.is_formatted:
            return self.message
        first, newline, rest = self.message.partition("\n")
        fields = f" {one_line(self.fields)}" if self.fields else ""
        return f"{self.logger}: {first}{fields}{newline}{rest}"


class OutputWritten(Message, tag="Wrote"):
    run: Id
    attempt: Id
    position: Id
    text: str
    job: str | None = None
    entries: list[LogEntry] | None = None
    """What goes to the supervisor's log, unless that is just the text."""
    tail: str | None = None
    """Past the cut, this is the end of the output so far. It replaces the one before, and is not stored."""

    @property
    def logged(self) -> list[LogEntry]:
        return [LogEntry.printed(self.text)] if self.entries is None else self.entries


class ProgressReported(Message, tag="Reached"):
    run: Id
    attempt: Id
    progress: Progress


class EventEmitted(Message, tag="Announced"):
    """A job has emitted an event."""

    run: Id
    job: str
    channel: str
    event: str
    data: bytes


AttemptEvent = ProgressReported | EventEmitted
"""A job emits these while it runs."""


class BootStatus(Message, tag="BootTrouble"):
    """Replacement workers cannot boot or, with no error, can again."""

    error: str | None


class Reloaded(Message):
    error: str | None


class PoolSnapshot(Message, tag="Holding"):
    """This closes a snapshot: the pool has these workers and attempts, and no others."""

    attempts: dict[str, list[tuple[int, int]]]
    sharing: tuple[str, ...] = ()
    """The workers whose attempts execute side by side."""
    unconfirmed: tuple[str, ...] = ()
    """The workers for which a TasksTaken is still to come."""


PoolEvent = (
    JobsDefined
    | WorkerStarted
    | WorkerReady
    | WorkerDraining
    | WorkerBlocked
    | WorkerGone
    | MemorySampled
    | TasksTaken
    | AttemptsEnded
    | AttemptsReturned
    | OutputWritten
    | ProgressReported
    | EventEmitted
    | BootStatus
    | Reloaded
    | PoolSnapshot
)


def worker_id(pid: int, pool: str) -> str:
    return f"{pid}@{pool}"


def pool_of(worker: str) -> str:
    return worker.partition("@")[2]


def pid_of(worker: str) -> int:
    """Returns 0 if this is no worker's id."""
    pid, _, _ = worker.partition("@")
    return int(pid) if pid.isdecimal() else 0


def pool_id_of(pool: str) -> str:
    """A pool is named POOL_ID.INCARNATION. An id has one pool at a time, which ends what the last left."""
    return pool.rpartition(".")[0]
