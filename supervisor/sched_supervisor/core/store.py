"""The core asks this of a store. Calls take batches, and all those of one turn commit together."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, Unpack

from sched_protocol.pool.messages import Outcome, OutputWritten
from sched_protocol.records import MessageInfo, OutputChunk, Progress, RunInfo, RunStatus
from sched_protocol.requests import FindSchedules, Selector
from sched_protocol.workflows import MessageSent, RunEnded

from .counts import RunCounts
from .model import (
    ClockStep,
    Endings,
    Gate,
    JobRecord,
    Lane,
    LastRun,
    ParentStatus,
    Rank,
    RunColumns,
    RunFields,
    RunRecord,
    ScheduleState,
    Scope,
    StepCancel,
    Streak,
    StreakKey,
    UniqueKey,
    WorkflowRecord,
)
from .stages import Stage

OLDEST_RUNS = 3
"""These decide an overlap: a retry that the slot replaces, a run, and one that waits for it."""


class StoreError(Exception):
    """The turn is void. If it is `transient`, the store is expected back within moments."""

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class DiskFull(StoreError):
    """A write found no room. One that deletes may still succeed."""


class StoreLost(StoreError):
    """The store was deleted or replaced while it was in use, and cannot come back."""


class Room(NamedTuple):
    free: int
    """The bytes that the store can still use, on its disk or inside its file."""
    reserve: int
    """New work must leave this many."""


class FinishedRun(NamedTuple):
    """Pruning knows this much of a run in the history."""

    id: int
    enqueued_at: float
    finished_at: float
    size: int
    is_pinned: bool
    """It holds a unique key, or has a follower or a workflow that may yet need it."""


class ScheduleSummary(NamedTuple):
    total: int = 0
    paused: int = 0
    next_at: float | None = None
    """The earliest slot of those that are not paused by themselves."""


class RunStore(Protocol):
    counts: RunCounts
    is_remote: bool
    """Whether each read is a round trip to a server."""

    @property
    def last_id(self) -> int: ...

    def check_lane(self, run: RunRecord) -> None:
        """Raise InvalidRequest if its names are too long for the store."""

    def add(self, runs: Sequence[RunRecord], now: float, alike: bool = False) -> None:
        """Store new runs, and give them consecutive ids that were never used."""

    def replace(self, old: RunRecord, new: RunRecord) -> None:
        """Rewrite a queued run, arguments and all, and clear its error."""

    def move(self, runs: Sequence[RunRecord], stage: Stage, same: RunFields, each: RunColumns) -> None:
        """Change the stage, with fields that have one value for all and fields that have one for each."""

    def update(self, ids: list[int], **fields: Unpack[RunFields]) -> None: ...
    def delete(self, runs: Sequence[RunRecord]) -> None: ...
    def rename(self, runs: Sequence[RunRecord], job: str) -> None: ...
    def get(self, ids: Collection[int]) -> list[RunRecord]: ...
    def of_job(self, job: str, limit: int) -> list[RunRecord]:
        """Some of its runs, the unfinished ones first."""

    def page(self, job: str, stage: Stage, after: int, limit: int) -> list[RunRecord]:
        """Its runs in a stage other than `ready`, in the order of their ids."""

    def open_slots(self, job: str) -> list[RunRecord]:
        """The unfinished runs of its schedules."""

    def stages(self, ids: Collection[int]) -> dict[int, Stage]: ...
    def call_of(self, run: int) -> bytes: ...
    def running(self) -> list[tuple[str, RunRecord]]:
        """Each running run with its worker's id, in the order of dispatch."""

    def next_due(self) -> float | None: ...
    def due(self, now: float, limit: int) -> list[RunRecord]: ...
    def next_expiry(self) -> float:
        """It is infinite if no queued run can expire."""

    def expired(self, now: float, limit: int) -> list[RunRecord]: ...
    def shift_delays(self, seconds: float, below: int, exempt: Collection[int]) -> int:
        """Move the delays, waits and expiries that are a length of time, and not a time of day.

        It looks at a bounded number of the runs with ids below this. Returns where to go on, or 0 at the end.
        """

    def unfinished_of(self, job: str, schedules: Collection[str]) -> list[RunRecord]:
        """Oldest first. Of a backlog, it may give only the first `OLDEST_RUNS` and those that are delayed.

        A schedule's backfill counts as a backlog of its own. If all that it gives of a schedule are waiting,
        so are the rest.
        """


class LaneStore(Protocol):
    """It has the ready runs, by lane and in the order of their ranks."""

    def heads(self) -> list[tuple[Lane, Rank]]: ...
    def ready(self, lane: Lane, offset: int, limit: int) -> list[RunRecord]: ...
    def is_known(self, lane: Lane, count: int) -> bool:
        """Whether `ready` can give the lane's first `count` runs without a read."""

    def read_ahead(self, heads: Iterable[tuple[Lane, Rank]]) -> bool:
        """Learn the first runs of the first of these lanes, all in one read. Returns whether it took one."""


class DependencyStore(Protocol):
    """A follower has a dependency on each parent, which holds the last status that has reached it."""

    @property
    def has_cascades(self) -> bool:
        """Whether `next_followers` may have work."""

    def add(self, runs: Sequence[int], parents: Mapping[int, ParentStatus], any_end: bool = False) -> None:
        """With `any_end`, a parent counts as having succeeded once it has finished or is deleted."""

    def awaited(self, run: int, limit: int) -> dict[int, bool]:
        """The newest parents whose end has not reached the run, each with its `any_end`."""

    def announce(self, parents: Collection[int], status: ParentStatus) -> None:
        """Begin a cascade: `next_followers` will bring the status to the followers of these runs."""

    def next_followers(self, limit: int) -> set[int]:
        """Bring statuses to about this many followers, and return them. Cascades take turns."""

    def worst_parents(self, runs: Collection[int]) -> dict[int, tuple[int, ParentStatus]]:
        """For each of these that has parents, the one with the highest status."""

    def waive_deleted(self, runs: Collection[int]) -> None:
        """Let these runs go on without the parents that were deleted."""

    def retire(self, runs: Collection[int]) -> None:
        """These runs will never start again, so their parents need not be kept for them."""

    def prune(self) -> bool:
        """Drop a chunk of the dependencies of retired runs. Returns whether there may be more."""


class WorkflowStore(Protocol):
    newest_watched: int
    """No run after this has a watcher, so most runs need no look-up."""

    def get(self, runs: Collection[int]) -> dict[int, WorkflowRecord]: ...
    def page(self, after: int, limit: int) -> dict[int, WorkflowRecord]: ...
    def save(self, records: Collection[WorkflowRecord]) -> None: ...
    def remove(self, runs: Collection[int]) -> None: ...
    def read_log(self, record: WorkflowRecord, start: int = 0) -> bytes:
        """Its entries from this byte on. That takes a read only if they are not all in its tail."""

    def next_due(self) -> float:
        """It is infinite if no workflow waits for a time."""

    def due(self, now: float, limit: int) -> list[WorkflowRecord]: ...
    def watch(self, pairs: Collection[tuple[int, int]]) -> None:
        """Each is a run, and a workflow that waits for it without having started it."""

    def take_watchers(self, runs: Collection[int]) -> Sequence[tuple[int, int]]: ...
    @property
    def has_step_cancels(self) -> bool:
        """It may stay true until `step_cancels` has found none."""

    def step_cancels(self, limit: int) -> list[StepCancel]: ...
    def put_step_cancel(self, cancel: StepCancel) -> None: ...
    def drop_step_cancels(self, workflows: Collection[int]) -> None: ...


class UniqueKeyStore(Protocol):
    def holder(self, job: str, key: str) -> UniqueKey | None:
        """The key as its newest run has it."""

    def holders(self, job: str, keys: Collection[str]) -> dict[str, UniqueKey]: ...
    def of_runs(self, runs: Collection[int]) -> list[UniqueKey]: ...
    def superseded(self, runs: Collection[int]) -> set[int]:
        """The debounced runs among these whose key's newest run is another, with the same limit key."""

    def hold(self, job: str, key: UniqueKey) -> None: ...
    def rename(self, old: str, new: str) -> None: ...


class RateLogStore(Protocol):
    def starts(self, now: float) -> list[tuple[Gate, float]]:
        """The gate and the expiry of each start that still counts against a rate, oldest first."""

    def add(self, starts: Sequence[tuple[Gate, float]], now: float) -> None: ...
    def rename(self, old: str, new: str) -> None: ...


class HistoryStore(Protocol):
    def add_attempt(self, run: RunRecord, worker: str, outcome: Outcome) -> None:
        """Record an attempt that did not succeed. A success is recorded in the run's own fields."""

    def count_endings(self, runs: Collection[int]) -> Endings:
        """How many attempts of each run ended in each way, since a client last retried it."""

    def reset_endings(self, runs: Collection[int]) -> None:
        """Stop counting their attempts so far against their retries and crashes."""

    def add_output(self, run: RunRecord, output: OutputWritten) -> None: ...
    def output(self, run: int, after: tuple[int, int], limit: int) -> list[OutputChunk]: ...
    def set_progress(self, run: int, progress: Progress) -> None: ...
    def add_messages(self, run: int, first: int, messages: Sequence[MessageSent], now: float) -> None:
        """Keep the start of each for people to read. They are numbered from `first`."""

    def messages(self, run: int) -> list[MessageInfo]: ...
    def skip_errors(self, runs: Collection[int]) -> dict[int, str]:
        """The errors of those that are skipped runs, and still in the history."""

    def extend_skip(self, run: int, slots: int, last_slot: float, now: float) -> None: ...
    def describe(self, ids: Collection[int]) -> list[RunInfo]: ...
    def errors(self, ids: Collection[int]) -> list[tuple[int, str, str, float]]:
        """The id, the job, the start of the error and the end of each of these finished runs."""

    def status(self, run: int) -> RunStatus | None:
        """It lacks the run's `steps`."""

    def steps(self, run: int) -> list[RunInfo]: ...
    def ends(self, runs: Collection[int]) -> list[RunEnded]:
        """How these runs have ended, the earliest first."""


class SearchStore(Protocol):
    def scan(self, selector: Selector, before: int | None, limit: int) -> tuple[list[int], int | None]:
        """Newest first, looking at a bounded number of rows: the matches, and where to go on."""

    def finished(self, job: str, after: int, now: float) -> list[FinishedRun]:
        """A chunk of the job's runs in the stages that can be pruned, in the order of their ids."""


class ScheduleStore(Protocol):
    def put(self, schedule: ScheduleState) -> None: ...
    def advance(self, schedules: Sequence[ScheduleState]) -> None:
        """Store their progress; rule and arguments are as before."""

    def remove(self, job: str, name: str | None = None) -> int: ...
    def rename(self, old: str, new: str) -> None: ...
    def get(self, job: str, names: Collection[str]) -> list[ScheduleState]: ...
    def in_code(self, jobs: Collection[str]) -> list[ScheduleState]:
        """The schedules that the code of these jobs gave them."""

    def stopped(self, keys: Collection[tuple[str, str]]) -> list[ScheduleState]:
        """Of the schedules with these jobs and names, those that have no next slot."""

    def existing(self, keys: Collection[tuple[str, str]]) -> set[tuple[str, str]]: ...
    def set_last_runs(self, runs: Mapping[tuple[str, str], LastRun]) -> None: ...
    def find(self, request: FindSchedules) -> tuple[list[ScheduleState], tuple[str, str] | None]:
        """It looks at a bounded number of rows. Returns the matches, and where to go on."""

    def broken(self, limit: int) -> list[ScheduleState]: ...
    def paused(self, job: str, limit: int) -> list[ScheduleState]: ...
    def parked_queues(self, job: str, limit: int) -> list[str]:
        """The queues that the job's parked schedules name in their options."""

    def page(
        self, job: str | None, after: tuple[str, str], limit: int, calls: bool = True
    ) -> list[ScheduleState]: ...
    def from_clients(self, job: str, after: str, limit: int) -> list[ScheduleState]:
        """The job's schedules by name, without the one in its code. Large arguments are left empty."""

    def soonest(self, job: str, limit: int, calls: bool = True) -> list[ScheduleState]:
        """Without `calls`, here and in `page`, the arguments are left empty, as they may be large."""

    def summary(self, jobs: Collection[str]) -> dict[str, ScheduleSummary]: ...
    def next_unparked(self, job: str) -> float | None: ...
    def next_due(self) -> float:
        """It is infinite if no slot is coming."""

    def due(self, now: float, limit: int, max_bytes: int) -> list[ScheduleState]:
        """The earliest, up to the first whose arguments bring theirs to `max_bytes`."""

    def park(self, schedules: Sequence[ScheduleState]) -> None:
        """Leave them out of `due` and `next_due`."""

    def unpark(self, jobs: Mapping[str, str], paused_queues: Collection[str], now: float, limit: int) -> int:
        """Let go of those that no pause holds, given the queue of each job that is not paused.

        Returns how many it found.
        """

    def set_paused(self, schedule: ScheduleState, paused: bool) -> None: ...

    def last_seen(self) -> float | None: ...
    def clock_steps(self) -> list[ClockStep]:
        """The clock steps that are not done yet, oldest first."""

    def save_clock_step(self, clock_step: ClockStep) -> None:
        """Store it or, if it is done, delete it."""


class StreakStore(Protocol):
    def all(self) -> list[Streak]:
        """Oldest first."""

    def replace(self, keys: Collection[StreakKey], streaks: Collection[Streak]) -> None:
        """Remove those that have these keys, and add these."""


class JobStore(Protocol):
    def all(self) -> list[JobRecord]: ...
    def save(self, jobs: Collection[JobRecord]) -> None: ...
    def remove(self, name: str) -> None: ...
    def pauses(self) -> set[Scope]: ...
    def set_paused(self, scope: Scope, paused: bool) -> None: ...


class IdempotencyStore(Protocol):
    """This keeps recent requests' answers. Their age has its own clock, as the wall clock can leap."""

    def get(self, request_id: bytes) -> bytes | None: ...
    def add(self, request_id: bytes, answer: bytes) -> None: ...
    def age(self, seconds: float) -> None:
        """At least this long has passed since the last call."""

    def prune(self, older_than: float, wall: float) -> bool:
        """Drop a chunk. Returns whether there may be more to drop."""


class StoreProtocol(Protocol):
    @property
    def runs(self) -> RunStore: ...
    @property
    def lanes(self) -> LaneStore: ...
    @property
    def dependencies(self) -> DependencyStore: ...
    @property
    def workflows(self) -> WorkflowStore: ...
    @property
    def unique_keys(self) -> UniqueKeyStore: ...
    @property
    def rate_log(self) -> RateLogStore: ...
    @property
    def search(self) -> SearchStore: ...
    @property
    def history(self) -> HistoryStore: ...
    @property
    def schedules(self) -> ScheduleStore: ...
    @property
    def streaks(self) -> StreakStore: ...
    @property
    def jobs(self) -> JobStore: ...
    @property
    def idempotency(self) -> IdempotencyStore: ...
    @property
    def round_trips(self) -> int:
        """How often it has waited for a server, by which long work is cut into turns."""

    def room(self, incoming: int) -> Room | None:
        """The room that there is before this many more bytes are stored. None if that cannot be known."""
