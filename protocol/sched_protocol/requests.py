"""A client sends these requests. Each names the type of its answer."""

from datetime import datetime
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from msgspec import Meta, Struct

from .errors import InvalidRequest
from .jobs import DEFAULT_QUEUE, Id, Instant, Name, Priority, ScheduleName, Seconds, Shape, SlotOptions
from .limits import (
    DEPENDENCIES,
    ENQUEUE_RUNS,
    MESSAGE_BYTES,
    MIB,
    PARENT_RUNS,
    SEARCH_CHARACTERS,
    VALUE_BYTES,
)
from .records import (
    Activity,
    BackfilledSlot,
    Event,
    Explanation,
    FailureGroup,
    JobInfo,
    JobMeter,
    KeyInfo,
    MessageInfo,
    OutputChunk,
    Problem,
    QueueInfo,
    Role,
    RunInfo,
    RunState,
    RunStatus,
    ScheduleInfo,
    SlotInfo,
    Span,
    Status,
    WorkerInfo,
)
from .schedules import Schedule
from .schedules.zones import FIRST_INSTANT, LAST_INSTANT

Answer = TypeVar("Answer")

CHUNK = 500
"""Listings and bulk changes go this many rows at a time, so that they never make a slot late."""

LONG_POLL_SECONDS = 20.0
"""How long the supervisor is asked to hold one request, in a longer wait."""

_GRID_SLOTS = 32
_FIRST_KINDS = ("store", "boot", "no_worker", "hung", "crash_loop", "schedule")

PackedCall = Annotated[bytes, Meta(max_length=VALUE_BYTES)]
Wait = Annotated[float, Meta(ge=0, le=60)]
Limit = Annotated[int, Meta(ge=1, le=CHUNK)]
SearchText = Annotated[str, Meta(min_length=1, max_length=SEARCH_CHARACTERS)]
Waiting = Literal["ready", "delayed"]
"""Queued runs are split as in `QueueInfo`: those that only need a worker, and all others."""
Action = Literal["cancel", "retry", "delete"]
RequestId = Annotated[bytes, Meta(min_length=16, max_length=16)]
RunRef = tuple[RequestId, Annotated[int, Meta(ge=0, lt=ENQUEUE_RUNS)]]
"""It names a run whose id the client has not learnt, by its request and its place in that."""
RUN_REF = r"([0-9a-f]{32})-([0-9]{1,5})"
"""This pattern matches a RunRef as text."""


class Request(Struct, Generic[Answer], tag=True, array_like=True, frozen=True):
    once: ClassVar[bool] = False
    """Whether its answer is stored with its effect, so that a resend does not repeat the effect."""
    admin: ClassVar[bool] = False


class Debounce(Struct, frozen=True, array_like=True):
    quiet: Seconds
    """The run is due once no call has come for this long."""
    longest: Seconds
    """It is due this long after its first call, whatever comes."""
    called_at: float = 0.0
    """This is on the client's clock. It only tells whether a call was overtaken while it was in an inbox."""


class Options(Struct, frozen=True, omit_defaults=True):
    delay: Seconds | None = None
    at: Instant | None = None
    slot: Instant | None = None
    priority: Priority | None = None
    queue: Name | None = None
    timeout: Seconds | None = None
    unique: Name | None = None
    unique_for: Seconds | None = None
    limit_key: Name | None = None
    after: Annotated[tuple[Id, ...], Meta(max_length=PARENT_RUNS)] = ()
    meta: dict[str, str] | None = None
    after_refs: Annotated[tuple[RunRef, ...], Meta(max_length=PARENT_RUNS)] = ()
    receipt: RequestId | None = None
    """It is set if the caller has gone on without an answer. `FindRequest` then finds the runs by it."""
    expires_in: Seconds | None = None
    expires_at: Instant | None = None
    debounce: Debounce | None = None


class Declared(Struct, frozen=True, array_like=True):
    """A client sends this if it has the job's code, which may be newer than the supervisor's."""

    queue: Name = DEFAULT_QUEUE
    priority: Priority = 0


Origin = Declared | Annotated[dict[Shape, None], Meta(max_length=ENQUEUE_RUNS)]
"""A client without the code sends the shapes of its calls instead, for the supervisor to check."""


class Enqueue(Request[int], frozen=True):
    """This queues runs. The answer is the first one's id, and the other ids follow it."""

    once = True
    job: Name
    calls: Annotated[list[PackedCall], Meta(min_length=1, max_length=ENQUEUE_RUNS)]
    origin: Origin
    options: Options = Options()


def check_enqueue(calls: list[bytes], parents: int, unique: str | None, meta: bytes | None) -> int:
    """Raise InvalidRequest unless these go together. Returns how many bytes the runs will store."""
    if unique and len(calls) > 1:
        raise InvalidRequest("a unique key names one run, so it cannot be used to enqueue many")
    if parents * len(calls) > DEPENDENCIES:
        raise InvalidRequest(
            f"runs times after= is over {DEPENDENCIES:,}: put one run between the two groups"
        )
    if (size := sum(map(len, calls)) + len(calls) * len(meta or b"")) > MESSAGE_BYTES:
        raise InvalidRequest(
            f"with their meta, the runs take over {MESSAGE_BYTES // MIB} MiB: send them in parts"
        )
    return size


class GetRun(Request[RunStatus], frozen=True):
    run: Id
    wait: Wait = 0
    """How long to wait for the run to finish."""
    is_for_result: bool = False
    """The answer may then leave out the steps of a workflow that has succeeded."""


class FindRun(Request[int | None], frozen=True):
    """This asks for the id of the job's newest run that has this unique key."""

    job: Name
    unique: Name
    or_none: bool = False
    """Without this, the request is refused if there is no such run."""


class FindRequest(Request[tuple[int, int] | None], frozen=True):
    """This asks for the first and last id of the runs of an enqueue that was not answered at the time.

    The answer is None if the request is in no inbox, and has left no run in the history.
    """

    request_id: RequestId
    timeout: Seconds | None = None
    """The client gives up on an absent supervisor after this long, if that is sooner than usual."""


class Selector(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A filter of a later release is refused, as ignoring it would select too many runs."""

    ids: Annotated[tuple[Id, ...], Meta(max_length=CHUNK)] | None = None
    job: Name | None = None
    queue: Name | None = None
    state: RunState | None = None
    since: Instant | None = None
    limit_key: Name | None = None
    schedule: ScheduleName | None = None
    parent: Id | None = None
    search: SearchText | None = None
    error_group: SearchText | None = None
    waiting: Waiting | None = None


class RunPage(Struct, frozen=True):
    runs: list[RunInfo]
    cursor: int | None
    """Where to go on, or None at the end. A page before the end may be empty."""


class ListRuns(Request[RunPage], frozen=True):
    selector: Selector
    before: Id | None = None
    limit: Limit = CHUNK


class RunCount(Struct, frozen=True):
    states: dict[RunState, int]
    cursor: int | None


class CountRuns(Request[RunCount], frozen=True):
    """This counts a chunk of the runs that match, newest first."""

    selector: Selector
    before: Id | None = None


class FailurePage(Struct, frozen=True):
    groups: list[FailureGroup]
    cursor: int | None


class ListFailures(Request[FailurePage], frozen=True):
    """This groups a chunk of the failed runs that match, newest first. A group may go on in later chunks."""

    selector: Selector
    before: Id | None = None


class ExplainRun(Request[list[str]], frozen=True):
    """This asks for sentences on what keeps one run from starting or ending."""

    run: Id


class ListMessages(Request[list[MessageInfo]], frozen=True):
    """This asks for the last 100 messages that were sent to a workflow, oldest first."""

    run: Id


class CallPage(Struct, frozen=True):
    calls: dict[int, bytes]
    cursor: int | None


class ListCalls(Request[CallPage], frozen=True):
    """This asks for the packed arguments of a job's queued runs, by their ids."""

    job: Name
    before: Id | None = None


class Changed(Struct, frozen=True):
    count: int
    cursor: int | None
    runs: list[int] = []
    """A dry run names them."""


class ChangeRuns(Request[Changed], frozen=True):
    once = admin = True
    action: Action
    selector: Selector
    before: Id | None = None
    dry_run: bool = False
    accept_changes: bool = False
    """A workflow that is retried may make calls that differ from its recorded ones."""
    skips_missing: bool = False
    """Otherwise an id that is not in the history is refused."""
    is_by_filter: bool = False
    """Its ids came of a dry run of its filters, so it spares the runs that a change by filter spares."""


class Send(Request[bool], frozen=True):
    """This stores a message for a workflow. The answer is whether that was still unfinished."""

    once = True
    name: Name
    value: PackedCall
    run: Id | None = None
    ref: RunRef | None = None
    key: tuple[Name, Name] | None = None
    """Without a `run` or its `ref`, it goes to the newest run of this job with this unique key."""


class LoggedRun(Struct, frozen=True, array_like=True, gc=False):
    """This has what a replay of a workflow would be given now. The fields are those of its `Task`."""

    run: int
    job: str
    queue: str
    call: bytes
    log: bytes
    scheduled_for: float | None
    meta: bytes | None
    attempt: int
    """It counts as users do, without the waits."""
    failures: int
    """So many of its attempts count against its retries."""
    wait: bytes | None
    """Its encoded `Wait`, which is empty once it is over. None if its attempt has not waited."""


class LogPage(Struct, frozen=True):
    runs: list[LoggedRun]
    cursor: int | None


class ReadWorkflowLogs(Request[LogPage], frozen=True):
    """This asks for the unfinished workflows that have a log, oldest first."""

    after: Id = 0
    run: Id | None = None
    """This asks for one instead, which may also have failed or been cancelled."""


class OutputPage(Struct, frozen=True):
    chunks: list[OutputChunk]
    finished: bool
    tail: str | None = None
    """While an attempt prints more than is kept, this is its latest output."""


class ReadOutput(Request[OutputPage], frozen=True):
    run: Id
    after: tuple[Id, Id] = (0, 0)
    """The attempt and position of the last chunk read."""
    wait: Wait = 0


class PutSchedule(Request[ScheduleInfo], frozen=True):
    once = True
    job: Name
    name: Name
    rule: Schedule
    call: PackedCall
    origin: Origin
    options: SlotOptions = SlotOptions()


class RemoveSchedule(Request[bool], frozen=True):
    once = True
    job: Name
    name: Name


def can_wait_in_inbox(request: Request[Any]) -> bool:
    return type(request) in (Enqueue, Send, PutSchedule, RemoveSchedule)


class ListSchedules(Request[list[ScheduleInfo]], frozen=True):
    job: Name | None = None
    after: tuple[str, str] = ("", "")
    """The job and name of the last one read."""
    limit: Limit = CHUNK


class SchedulePage(Struct, frozen=True):
    schedules: list[ScheduleInfo]
    cursor: tuple[str, str] | None
    """The `after` of the next request, or None at the end. A page before the end may be empty."""


class FindSchedules(Request[SchedulePage], frozen=True):
    """This searches the schedules' jobs, names, arguments and options, in the order of job and name."""

    job: Name | None = None
    search: SearchText | None = None
    only: Literal["failing", "paused"] | None = None
    after: tuple[str, str] = ("", "")
    limit: Limit = CHUNK
    names: Annotated[tuple[ScheduleName, ...], Meta(max_length=CHUNK)] | None = None
    """With a `job`, this asks for these schedules instead."""


class SlotPage(Struct, frozen=True):
    slots: list[SlotInfo]
    cursor: str | None
    """If set, the job's schedules after this name may have earlier slots: ask again with it."""


class ListSlots(Request[SlotPage], frozen=True):
    """This asks for a job's coming slots, in the order of their times and their schedules' names."""

    job: Name
    limit: Limit = CHUNK
    start: Annotated[float, Meta(ge=FIRST_INSTANT, le=LAST_INSTANT)] | None = None
    """Look ahead from then, instead of from where each schedule stands."""
    after: tuple[Annotated[datetime, Meta(tz=True)], str] | None = None
    """The time and the schedule of the last slot read."""
    cursor: str | None = None
    grid: tuple[Instant, Annotated[float, Meta(ge=1, le=1e11)]] | None = None
    """The start and the length of periods. Each gives one slot, of the `limit` soonest schedules."""

    def __post_init__(self) -> None:
        # With a grid, each slot that is given costs a step of every schedule that was read.
        if self.grid and (self.limit > _GRID_SLOTS or self.start is not None or self.after):
            raise ValueError(f"a grid goes with a limit of {_GRID_SLOTS} at most, and with no start or after")


class BackfillPage(Struct, frozen=True):
    slots: list[BackfilledSlot]
    cursor: float | None
    """The `start` of the next request, or None at the end."""


class Backfill(Request[BackfillPage], frozen=True):
    """This queues a run for each past slot of a schedule from `start` to `end`, a chunk at a time."""

    once = True
    job: Name
    start: Instant
    end: Instant
    schedule: Name | None = None
    dry_run: bool = False


class SetPaused(Request[None], frozen=True):
    """With neither a job nor a queue, this pauses or resumes everything."""

    once = admin = True
    paused: bool
    job: Name | None = None
    queue: Name | None = None


class SetSchedulePaused(Request[None], frozen=True):
    """It is not a field of SetPaused, which an older supervisor would ignore, and pause the whole job."""

    once = admin = True
    paused: bool
    job: Name
    schedule: ScheduleName


class CancelJob(Request[bool], frozen=True):
    """This drops the job's schedules and marks it cancelled. The answer is whether the job existed."""

    once = admin = True
    job: Name


class GetStatus(Request[Status], frozen=True):
    pass


class ListJobs(Request[list[JobInfo]], frozen=True):
    after: str = ""


class Explain(Request[Explanation], frozen=True):
    job: Name


class ListQueues(Request[list[QueueInfo]], frozen=True):
    pass


class ListWorkers(Request[list[WorkerInfo]], frozen=True):
    pass


class ListProblems(Request[list[Problem]], frozen=True):
    """The answer has those that fail `sched health` first, and then the newest first."""

    revision: int = 1
    """A client of the first release is sent only the kinds that it can decode."""

    def takes(self, problem: Problem) -> bool:
        return self.revision > 1 or problem.kind in _FIRST_KINDS


class ReadActivity(Request[Activity], frozen=True):
    span: Span


class SaveIncidents(Request[None], frozen=True):
    """The notifier keeps what it has told, and has yet to tell, in the store. Only it reads the bytes."""

    once = admin = True
    incidents: Annotated[bytes, Meta(max_length=MIB)]


class ReadIncidents(Request[bytes | None], frozen=True):
    admin = True


class ReadMeters(Request[dict[str, JobMeter]], frozen=True):
    pass


class EventPage(Struct, frozen=True):
    events: list[Event]
    cursor: int
    missed: int | None
    """How many were dropped before these. None: an unknown number, as the subscription had lapsed."""


class ReadEvents(Request[EventPage], frozen=True):
    """This reads a subscription. The first such request has no cursor, and opens it."""

    subscription: Name
    channel: Name
    names: Annotated[tuple[Name, ...], Meta(max_length=100)] = ()
    cursor: Id | None = None
    wait: Wait = 0


class Unsubscribe(Request[None], frozen=True):
    subscription: Name


class Reload(Request[None], frozen=True):
    """This loads the job code afresh. The answer comes once the new workers have booted."""

    admin = True


class Stop(Request[None], frozen=True):
    admin = True


class AddKey(Request[bytes], frozen=True):
    """This adds a key, by its public half alone. The answer is the supervisors' public key."""

    once = admin = True
    name: Name
    role: Role
    public: Annotated[bytes, Meta(min_length=32, max_length=32)]


class RevokeKey(Request[bool], frozen=True):
    """This revokes a key. The answer is whether there was one of that name."""

    once = admin = True
    name: Name


class ListKeys(Request[list[KeyInfo]], frozen=True):
    admin = True
