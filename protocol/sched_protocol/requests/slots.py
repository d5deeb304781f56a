"""These requests list schedules and their slots, and make up past slots."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from sched_protocol.jobs import Instant, Name, ScheduleName
from sched_protocol.records import BackfilledSlot, ScheduleInfo, SlotInfo
from sched_protocol.schedules.zones import FIRST_INSTANT, LAST_INSTANT

from .base import CHUNK, Limit, Request, SearchText

_GRID_SLOTS = 32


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
