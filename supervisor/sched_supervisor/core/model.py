"""The core reads these records from its store, and writes them to it."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol, TypedDict

from msgspec import Struct, field

from sched_protocol.jobs import JobSpec, SlotOptions
from sched_protocol.pool.messages import Outcome
from sched_protocol.records import Ending, Reason, RunState
from sched_protocol.schedules import Schedule
from sched_protocol.workflows import Wait

from .stages import Stage

UNSTORED = 0
"""A run has this id until the store gives it one."""

CODE_SCHEDULE = ""
"""The schedule in a job's code has this name."""

Rank = tuple[int, int]
"""A rank is a run's negated priority, then its id. The smallest goes first."""


class Lane(NamedTuple):
    """A lane is the ready runs that are held or let through together."""

    job: str
    queue: str
    limit_key: str
    alone: bool
    is_slot: bool
    is_resumed: bool = False
    """Its runs are workflows that have waited, and so have passed their job's limits already."""


class Gate(Struct, frozen=True, order=True, gc=False):
    """A gate is what held lanes wait for."""

    kind: Literal["job", "limit", "crash_loop", "pause", "disk"]
    """The first two are a job's own concurrency and rate, and a shared limit."""
    name: str
    """It is the job's name, unless the limit is shared."""
    key: str = ""
    """It is the limit key or, for a pause, the queue."""


class Scope(Struct, frozen=True, gc=False):
    """A scope is what a pause applies to: everything, one job or one queue."""

    kind: Literal["all", "job", "queue"]
    name: str


class TakeProtocol(Protocol):
    """Runs that were drawn from a lane together tell this what became of them."""

    def settle(self, seconds: Sequence[float]) -> None: ...
    def refund(self) -> None: ...


class RunRecord(Struct, gc=False):
    id: int
    job: str
    queue: str
    priority: int
    stage: Stage
    due_at: float
    call: bytes | None
    """None once stored, if it is too large to travel with the row."""
    limit_key: str = ""
    attempts: int = 0
    alone: bool = False
    """It was executing when a worker died, so from now on it gets a worker to itself."""
    cancelling: bool = False
    """A client has cancelled it, so nothing but a retry of its own revives it."""
    timeout: float | None = None
    schedule: str | None = None
    scheduled_for: float | None = None
    meta: bytes | None = None
    expires_at: float | None = None
    expires_in: float | None = None
    """If the expiry was given as this length of time, it moves with the clock when that is set back."""
    backfill: bool = False
    """It makes up a past slot at a client's request, and gives way to the slots that fall due."""
    workflow: int | None = None
    """It is a step of this run."""
    is_workflow: bool = False
    """It has had a workflow's log, from its first replay or its first message on."""
    waits: int = 0
    """How many of its `attempts` have ended in a wait. Users see none of those as an attempt."""
    size: int = 0
    """The bytes of its arguments, metadata, result, output and errors in the store."""
    # Known only while it is running:
    started_at: float = 0.0
    in_line: bool = False
    """It is behind others in a batch, and may yet be taken back."""
    has_arguments: bool = True
    blocked_slots: int = 0
    """How many slots were skipped because of this attempt."""
    output_is_cut: bool = False
    """Its latest output found no room on the disk."""
    output_tail: str | None = None
    """Its latest output, if it has printed more than is kept."""
    take: TakeProtocol | None = None
    """It is None if the run was dispatched before a restart."""
    log: bytes | None = None
    """A workflow has its log here on the way to a worker."""
    began_at: float | None = None
    """When its attempt began, if that was before a wait."""

    @property
    def lane(self) -> Lane:
        is_slot = self.schedule is not None and not (self.backfill or self.waits)
        return Lane(self.job, self.queue, self.limit_key, self.alone, is_slot, self.waits > 0)

    @property
    def rank(self) -> Rank:
        return -self.priority, self.id

    def is_expired(self, now: float) -> bool:
        """A run that has started once is seen through, so its retries do not expire."""
        return self.expires_at is not None and self.expires_at <= now and not self.attempts


class WorkflowRecord(Struct, gc=False):
    """A workflow has this for as long as it is unfinished or can be retried."""

    run: int
    entries: int = 0
    size: int = 0
    """These two measure its log."""
    is_cancelling: bool = False
    """It has been asked to stop, and may be cleaning up."""
    began_at: float | None = None
    wake_at: float | None = None
    is_delay: bool = False
    """Whether `wake_at` came of a length of time, and so moves with the clock when that is set back."""
    wait: Wait | None = None
    """It is None until its attempt first waits."""
    tail: bytes = b""
    """The end of its log."""
    counted_size: int | None = None
    """If its run is history, the history's bytes include this much of its log."""
    is_new: bool = True


class StepCancel(NamedTuple):
    """A cancelled workflow's steps with lower ids have yet to be cancelled."""

    workflow: int
    below: int
    is_forced: bool
    """Whether those that are workflows end at once too, without a clean-up."""


class UniqueKey(NamedTuple):
    """This is a run's unique key, with how far the debouncing of its calls has come."""

    run: int
    until: float
    """The run holds the key until then, even if it is no longer queued."""
    name: str | None
    """None if it was stored in format 1, which kept only a digest."""
    slack: float | None = None
    """Further calls can put the run off by this much. Unlike a deadline, it outlasts a clock step."""
    called_at: float | None = None
    """When the call with the run's arguments was made, on its client's clock."""


class RunFields(TypedDict, total=False):
    """These are the stored fields that a change can set, to one value for all of its runs."""

    due_at: float
    expires_at: None
    expires_in: None
    alone: bool
    cancelling: bool
    is_workflow: bool
    worker: str | None
    started_at: float | None
    finished_at: float | None
    error: str | None
    reason: Reason | None
    result: None
    progress: bytes | None
    slots: int
    last_slot: float


class RunColumns(TypedDict, total=False):
    """These are the stored fields that a change can set to a value for each of its runs."""

    attempts: list[int]
    waits: list[int]
    started_at: list[float]
    finished_at: list[float]
    error: list[str | None]
    result: list[bytes | None]


Endings = Counter[tuple[int, Ending]]
"""How many attempts of each run have ended in each way."""


def count_failures(endings: Endings, run: int) -> int:
    """How many of the run's attempts count against `retry`."""
    return endings[run, "raised"] + endings[run, "timed_out"]


class ParentStatus(IntEnum):
    """Followers know each parent by its status, and go by the highest of their parents'.

    The numbers are stored.
    """

    SUCCEEDED = 0
    UNFINISHED = 1
    DELETED = 2
    SKIPPED = 3
    CANCELLED = 4
    FAILED = 5
    ABANDONED = 6
    DEAD = 7


class ClockStep(Struct):
    """The clock was set back, and this records how far the schedules and the delays are revised for it."""

    number: int
    seconds: float
    noticed_at: float
    runs_below: int
    """Runs with lower ids have yet to be revised."""
    schedules_after: tuple[str, str] | None
    """The job and name of the last schedule that was revised. None once all are."""
    exempt_runs: set[int] = field(default_factory=set)
    exempt_schedules: set[tuple[str, str]] = field(default_factory=set)
    """These were timed by the new clock, and need no revision. The two sets are not stored."""

    @property
    def is_done(self) -> bool:
        return not self.runs_below and self.schedules_after is None


class LastRun(NamedTuple):
    run: int
    state: RunState
    ended_at: float


StreakKind = Literal["failing", "missed", "starved"]
StreakKey = tuple[str, StreakKind, str | None]


class Streak(Struct, gc=False):
    """This counts the runs in a row that have failed, or the slots that were lost."""

    job: str
    kind: StreakKind
    schedule: str | None
    """None stands for the job's enqueued runs."""
    since: float
    count: int
    run: int
    """It is the latest run or, for a starved schedule, the one that could not start, until that ends."""
    cause: str | None

    @property
    def key(self) -> StreakKey:
        return self.job, self.kind, self.schedule


class ScheduleState(Struct):
    """This is one schedule of one job, and how far it has come."""

    job: str
    name: str
    """Empty for the schedule in the job's code."""
    rule: Schedule | None
    """None if what is stored cannot be read."""
    call: bytes
    anchor: float
    next_at: float | None
    seen_at: float
    """The wall clock showed this when the schedule last changed."""
    resumed_at: float = 0.0
    skip: int | None = None
    """The skipped run that covers its latest slot, which the next skip may extend."""
    stalled: bool = False
    """Its overdue slots could not fire, as their holidays could not be looked up."""
    paused: bool = False
    options: SlotOptions = SlotOptions()
    last_run: LastRun | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.job, self.name

    @property
    def counts_from_finish(self) -> bool:
        return self.rule is not None and self.rule.counts_from_finish


class JobRecord(Struct):
    spec: JobSpec
    code_ids: set[str] = field(default_factory=set, name="sources")
    """These sets of code define it now."""
    cancelled: bool = False
    last_state: RunState | None = None
    last_success_at: float | None = None
    needs_review: bool = False
    """Whether its delayed runs and schedules may not all fit its parameters."""


Milestone = Literal["queued", "started", "held", "retrying", "succeeded", "failed", "cancelled", "skipped"]


class RunChange(Struct):
    """A change reports runs that took the same step, for the log, the metrics and subscribers."""

    milestone: Milestone
    runs: Sequence[RunRecord]
    error: str | None = None
    reason: Reason | None = None
    outcomes: Sequence[Outcome] = ()
    """One for each run, if the step ended an attempt."""
