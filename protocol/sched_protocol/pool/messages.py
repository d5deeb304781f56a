"""What the engine and a pool of workers say to each other: commands go down, and events come up.

A field that is added goes last and has a default, so that a peer of an earlier release can do without it.
"""

from msgspec import Struct

from sched_protocol.jobs import Id, Instant, JobSpec, Seconds
from sched_protocol.records import Ending, Progress


class Task(Struct, array_like=True, gc=False):
    """One attempt to make."""

    run: int
    attempt: int
    job: str
    call: bytes
    scheduled_for: float | None = None
    timeout: float | None = None
    meta: bytes | None = None


class Outcome(Struct, array_like=True, gc=False):
    """How an attempt ended. A success with an error is one whose result could not be carried."""

    run: Id
    attempt: Id
    ending: Ending
    started_at: Instant
    finished_at: Instant
    result: bytes | None = None
    error: str | None = None
    traceback: str | None = None
    retryable: bool = True
    retry_after: Seconds = 0.0


class Message(Struct, tag=True, array_like=True):
    pass


class Execute(Message):
    worker: str
    tasks: list[Task]
    shared: bool
    """Whether the tasks start together, beside others, or one after another on the main thread."""
    confirm: bool = False
    """Whether the engine sends this worker no more until it hears that all has been TasksTaken."""


class Cancel(Message):
    worker: str
    run: int
    attempt: int


class ReloadWorkers(Message):
    pass


PoolCommand = Execute | Cancel | ReloadWorkers


class JobsDefined(Message, tag="Defined"):
    """The jobs of a fully booted start or reload. They replace what this source defined before."""

    code_id: str | None
    jobs: list[JobSpec]


class WorkerStarted(Message):
    worker: str
    pid: int
    host: str
    started_at: Instant
    queues: list[str] | None
    """None: all but the excluded."""
    excluded: list[str]
    threads: int
    async_limit: int
    confirms: bool = False
    """Whether its pool can be asked to confirm."""


class WorkerReady(Message):
    worker: str
    jobs: frozenset[str]


class WorkerDraining(Message):
    worker: str


class WorkerGone(Message):
    """Follows the endings and returns of all that it held."""

    worker: str


class MemorySampled(Message, tag="Measured"):
    worker: str
    memory: int


class TasksTaken(Message, tag="Taken"):
    """The worker has taken up all that it was sent. It is told only when an Execute asks."""

    worker: str


class AttemptsEnded(Message, tag="Ended"):
    worker: str
    outcomes: list[Outcome]


class AttemptsReturned(Message, tag="Returned"):
    """These attempts never started, and never will."""

    worker: str
    attempts: list[tuple[int, int]]


class OutputWritten(Message, tag="Wrote"):
    run: Id
    attempt: Id
    position: Id
    text: str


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
"""What a job tells while it runs."""


class BootStatus(Message, tag="BootTrouble"):
    """Replacement workers cannot boot or, with no error, can again."""

    error: str | None


class Reloaded(Message):
    error: str | None


class PoolSnapshot(Message, tag="Holding"):
    """Closes a snapshot: the pool has these workers and attempts, and no others."""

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


def pool_id_of(pool: str) -> str:
    """A pool is named HOME.LIFE. A home has one pool at a time, which first ends what the last one left."""
    return pool.rpartition(".")[0]
