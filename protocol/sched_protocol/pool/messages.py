"""What the engine and a pool of workers say to each other: orders go down, and facts come up.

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
    """Whether the engine sends this worker no more until it hears that all has been Taken."""


class Cancel(Message):
    worker: str
    run: int
    attempt: int


class ReloadWorkers(Message):
    pass


Order = Execute | Cancel | ReloadWorkers


class Defined(Message):
    """The jobs of a fully booted start or reload. They replace what this source defined before."""

    source: str | None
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


class Measured(Message):
    worker: str
    memory: int


class Taken(Message):
    """The worker has taken up all that it was sent. It is told only when an Execute asks."""

    worker: str


class Ended(Message):
    worker: str
    outcomes: list[Outcome]


class Returned(Message):
    """These attempts never started, and never will."""

    worker: str
    attempts: list[tuple[int, int]]


class Wrote(Message):
    run: Id
    attempt: Id
    position: Id
    text: str


class Reached(Message):
    run: Id
    attempt: Id
    progress: Progress


class Announced(Message):
    """A job has emitted an event."""

    run: Id
    job: str
    channel: str
    event: str
    data: bytes


Note = Reached | Announced
"""What a job tells while it runs."""


class BootTrouble(Message):
    """Replacement workers cannot boot or, with no error, can again."""

    error: str | None


class Reloaded(Message):
    error: str | None


class Holding(Message):
    """Closes a roll call: the pool has these workers and attempts, and no others."""

    attempts: dict[str, list[tuple[int, int]]]
    sharing: tuple[str, ...] = ()
    """The workers whose attempts execute side by side."""
    unconfirmed: tuple[str, ...] = ()
    """The workers for which a Taken is still to come."""


Fact = (
    Defined
    | WorkerStarted
    | WorkerReady
    | WorkerDraining
    | WorkerGone
    | Measured
    | Taken
    | Ended
    | Returned
    | Wrote
    | Reached
    | Announced
    | BootTrouble
    | Reloaded
    | Holding
)


def worker_id(pid: int, pool: str) -> str:
    return f"{pid}@{pool}"


def pool_of(worker: str) -> str:
    return worker.partition("@")[2]


def home_of(pool: str) -> str:
    """A pool is named HOME.LIFE. A home has one pool at a time, which first ends what the last one left."""
    return pool.rpartition(".")[0]
