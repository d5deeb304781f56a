"""These records describe runs, with their attempts, output and events."""

from datetime import UTC, datetime
from typing import Any, Literal, overload

from msgspec import Struct

from sched_protocol.values import unpack, unpack_call

RunState = Literal["queued", "running", "succeeded", "failed", "cancelled", "skipped"]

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

RUNS_CHANNEL = "runs"
"""Carries the life cycle of every run."""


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
