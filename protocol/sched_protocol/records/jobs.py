"""These records describe jobs, with their schedules and slots."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from sched_protocol.jobs import JobSpec, SlotOptions
from sched_protocol.schedules import Schedule

from .runs import RunState

JobState = Literal["pending", "running", "idle", "failed", "paused", "cancelled"]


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
