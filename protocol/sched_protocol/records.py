"""The supervisor describes jobs, runs and workers to its clients in these records. Times are in UTC."""

from datetime import UTC, datetime
from typing import Any, Literal, overload

from msgspec import Struct

from .jobs import JobSpec, SlotOptions
from .schedules import Schedule
from .values import unpack, unpack_call

JobState = Literal["pending", "running", "idle", "failed", "paused", "cancelled"]
RunState = Literal["queued", "running", "succeeded", "failed", "cancelled", "skipped"]
WorkerState = Literal["booting", "idle", "busy", "draining"]

Ending = Literal[
    "succeeded",
    "raised",
    "gave_up",  # raised Fail
    "deferred",  # raised RetryAfter
    "timed_out",
    "cancelled",
    "crashed",  # its worker died with nothing else executing
    "suspected",  # its worker died with several runs executing
    "interrupted",  # ended through no fault of its own
]

Reason = Literal[
    "missed_while_down",
    "missed_while_paused",
    "missed_while_stalled",
    "missed_without_holidays",
    "added_too_late",
    "overlap",
    "schedule_edited",
    "schedule_removed",
    "schedule_broken",
    "left_out",
    "cancelled_on_request",
    "parent_did_not_succeed",
    "arguments_do_not_fit",
    "expired",
]
"""Why a slot was skipped, or a run held or cancelled. Code goes by this, and people by the run's error."""
MISSED_WHILE_AWAY: tuple[Reason, ...] = (
    "missed_while_down",
    "missed_while_stalled",
    "missed_without_holidays",
)
"""A pause is somebody's wish, so the slots that it costs are not among these."""

ProblemKind = Literal[
    "store",
    "boot",
    "no_worker",
    "hung",
    "crash_loop",
    "schedule",  # cannot be read, does not fit its job, or lacks its holidays
    "starved",  # a schedule loses slots behind a run that cannot start
    "late",  # a schedule's run has waited long for a worker, though no slot is lost yet
    "sidecar",  # the dashboard or the notifier keeps dying
    "failing",  # the last run of a schedule failed, or the last enqueued run of a job
    "missed",  # slots got no run as the supervisor was away, or theirs expired, and none has succeeded since
    "outage",  # no supervisor served for a while, within the last hour
]
_WARNINGS = ("crash_loop", "late", "failing", "missed", "outage")

REVISION = 2
"""It rises when requests gain a field that an earlier supervisor would do harm by ignoring."""

RUNS_CHANNEL = "runs"
"""Carries the life cycle of every run."""

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)
"""Upper bounds of a Histogram, in seconds."""


@overload
def to_datetime(timestamp: float) -> datetime: ...
@overload
def to_datetime(timestamp: float | None) -> datetime | None: ...
def to_datetime(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC)


class Progress(Struct, frozen=True):
    done: float | None = None
    total: float | None = None
    message: str | None = None


class AttemptInfo(Struct, frozen=True):
    number: int
    worker: str | None
    ending: Ending | None
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None = None
    traceback: str | None = None
    error_types: tuple[str, ...] = ()
    """The names of its exception's class and of that one's bases, as in `shop.errors.Declined`."""
    due_at: datetime | None = None
    """From then on it waited for a worker. None for attempts that an earlier release stored."""


class RunInfo(Struct, frozen=True, kw_only=True):
    id: int
    job: str
    queue: str
    priority: int
    state: RunState
    attempts: int
    error: str | None
    """Why it failed or was cancelled, skipped or held. Before a retry, why the last attempt failed."""
    worker: str | None
    enqueued_at: datetime
    due_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    schedule: str | None
    """The schedule that made it: "" for the one in the job's code."""
    scheduled_for: datetime | None
    slots: int
    """A skipped run stands for this many slots, from `scheduled_for` to `last_slot`."""
    last_slot: datetime | None
    progress: Progress | None
    reason: str | None = None
    """A `Reason`. It is typed as text, so that a client can read those of a later release."""
    limit_key: str | None = None
    unique: str | None = None
    expires_at: datetime | None = None
    """It is cancelled if it has not started by then."""
    parent: int | None = None
    """The workflow that it is a step of."""
    waits_for: str | None = None
    """What a waiting workflow waits for, in words."""
    wakes_at: datetime | None = None
    """It goes on then at the latest."""
    awaited_message: str | None = None
    """The name of the message that a workflow waits for."""
    arguments: str | None = None
    """The start of its arguments, as they would stand in a call, on one line."""
    is_backfill: bool = False
    is_stopping: bool = False
    """It has been cancelled, and has its `stop_grace` or its clean-up still to finish."""

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")


class RunStatus(RunInfo, frozen=True, kw_only=True):
    """This adds a run's values and attempts, which listings leave out."""

    history: list[AttemptInfo]
    waiting_for: list[int]
    packed_call: bytes
    packed_result: bytes | None
    meta: dict[str, str] = {}
    is_workflow: bool = False
    """It is set from a workflow's first replay or message on."""
    steps: list[RunInfo] = []
    """A workflow's newest 1,000 steps, oldest first. `runs(parent=...)` lists them all."""
    timeout: float | None = None
    """Its own, if it was given one in place of its job's."""

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(unpack_call(self.packed_call)[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        return unpack_call(self.packed_call)[1]

    @property
    def result(self) -> Any:
        return None if self.packed_result is None else unpack(self.packed_result)

    @property
    def traceback(self) -> str | None:
        return self.history[-1].traceback if self.history else None


class FailureGroup(Struct, frozen=True, kw_only=True):
    """These failed runs of one job have the same error, but for the numbers, ids and quotations in it."""

    job: str
    error_group: str
    """The error with those left out. As a filter, it selects the group's runs."""
    count: int
    first_at: datetime
    last_at: datetime
    run: int
    error: str
    """These two are of the run that failed last."""


class MessageInfo(Struct, frozen=True):
    name: str
    sent_at: datetime
    value: str
    """The start of its value, on one line."""


class JobInfo(Struct, frozen=True, kw_only=True):
    name: str
    state: JobState
    paused: bool
    """Paused by its own name. The state differs while a run goes on, and when a wider pause holds it."""
    next_at: datetime | None
    spec: JobSpec
    schedules: int
    runs: dict[RunState, int]
    workers: int
    """How many workers have the job and serve its queue. With none, its runs are kept and wait."""
    last_state: RunState | None
    last_success_at: datetime | None
    is_failing: bool = False
    """Whether `health()` has a problem of the kind "failing" for it."""
    paused_schedules: int = 0
    held_schedules: int = 0
    """So many others have a `hold`. If no slot is coming as their own queues are paused, all count."""
    is_skipping: bool = False
    """A schedule of it has skipped a slot behind a run that is still unfinished."""

    @property
    def has_only_held_schedules(self) -> bool:
        """Some of its schedules are held, and any others are paused."""
        return self.held_schedules > 0 and self.held_schedules + self.paused_schedules >= self.schedules


class LastResult(Struct, frozen=True):
    """This is how a schedule's latest run ended. It outlives the run's place in the history."""

    run: int
    state: RunState
    at: datetime
    error: str | None
    """It is that of the latest failure, while there are `failures`."""
    failures: int
    """How many of its runs in a row have failed."""
    failing_since: datetime | None


class ScheduleInfo(Struct, frozen=True, kw_only=True):
    job: str
    name: str
    rule: Schedule | None
    """None if the stored rule cannot be read."""
    anchor: datetime
    next_at: datetime | None
    packed_call: bytes
    options: SlotOptions = SlotOptions()
    paused: bool = False
    """Paused by itself, whether or not its job or its queue is."""
    last: LastResult | None = None
    is_skipping: bool = False
    """It has skipped a slot behind a run that is still unfinished."""
    hold: str | None = None
    """Why its arguments do not fit its job, or its holidays are unknown."""


class SlotInfo(Struct, frozen=True):
    at: datetime
    schedule: str
    """The name of the schedule: "" for the one in the job's code."""
    rule: Schedule


class BackfilledSlot(Struct, frozen=True):
    at: datetime
    run: int | None
    """The id of the run that makes it up. None in a dry run."""


class QueueInfo(Struct, frozen=True, kw_only=True):
    name: str
    paused: bool
    ready: int
    delayed: int
    """Queued for later, behind other runs, for code that fits, or as a workflow that waits."""
    running: int
    failed: int
    workers: int


class WorkerInfo(Struct, frozen=True, kw_only=True):
    id: str
    pid: int
    host: str
    state: WorkerState
    queues: list[str] | None
    """None means every queue that has no pool of its own."""
    runs: list[int]
    jobs: list[str]
    """The jobs of those runs."""
    memory: int
    """Resident bytes."""
    attempts: int
    started_at: datetime


class Status(Struct, frozen=True, kw_only=True):
    pid: int
    host: str
    store: str
    started_at: datetime
    ready: bool
    """Whether its workers have booted."""
    stopping: bool
    paused: bool
    jobs: int
    workers: int
    runs: dict[RunState, int]
    zone: str | None = None
    """The zone of schedules that name none, if it leads and the zone has a name."""
    standby: str | None = None
    """Why it does not lead, if it is standing by."""
    revision: int = 1
    """The `REVISION` of its release."""


Role = Literal["worker", "client", "admin"]


class KeyInfo(Struct, frozen=True):
    name: str
    role: Role
    made_at: datetime


class Problem(Struct, frozen=True):
    kind: ProblemKind
    subject: str
    text: str
    """Whole sentences, which say all that the fields below do, with lengths of time in place of times."""
    job: str | None = None
    schedule: str | None = None
    since: datetime | None = None
    count: int | None = None
    """How many in a row: failed runs, lost slots or deaths."""
    run: int | None = None
    """The run to look at."""
    cause: str | None = None

    @property
    def is_warning(self) -> bool:
        """A warning does not fail `sched health`, as the scheduler itself works."""
        return self.kind in _WARNINGS


class Explanation(Struct, frozen=True, kw_only=True):
    job: JobInfo
    schedules: list[ScheduleInfo]
    """Only those that are due soonest are listed."""
    holds: list[str]
    """Sentences on what keeps the job from running now."""
    recent: list[RunInfo]
    problems: list[Problem] = []
    """Those of `health()` that concern the job. `holds` has all but the failing, missed, starved and late."""


Span = Literal["5m", "1h", "24h", "7d"]


class Period(Struct, frozen=True, array_like=True):
    start: datetime
    seconds: float
    """For this much of it a supervisor served. With none, nothing is known of it."""
    succeeded: int
    failed: int
    ready: int
    """The most ready runs that were seen in it."""


class Outage(Struct, frozen=True):
    """No supervisor served between these times."""

    start: datetime
    end: datetime


class Activity(Struct, frozen=True):
    step: float
    """The seconds in a period."""
    periods: list[Period]
    """There are 60, oldest first. The last is under way."""
    outages: list[Outage]
    """Those that ended within the periods, oldest first."""


class OutputChunk(Struct, frozen=True, array_like=True):
    attempt: int
    position: int
    text: str


class Event(Struct, frozen=True):
    channel: str
    event: str
    at: datetime
    run: int | None
    job: str | None
    packed_data: bytes

    @property
    def data(self) -> Any:
        return unpack(self.packed_data)


class Histogram(Struct):
    counts: list[int]
    """There is one for each of BUCKETS, and a last one for all above them."""
    sum: float


class JobMeter(Struct):
    """A meter counts one job's runs and attempts since the supervisor started."""

    runs: dict[str, int]
    """The keys are final states."""
    attempts: dict[str, int]
    """The keys are endings."""
    lateness: Histogram
    wait: Histogram
    duration: Histogram
