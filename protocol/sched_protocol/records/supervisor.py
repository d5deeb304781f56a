"""These records describe a supervisor, with its queues, workers and keys."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from .runs import RunState

REVISION = 2
"""It rises when requests gain a field that an earlier supervisor would do harm by ignoring."""

WorkerState = Literal["booting", "idle", "busy", "draining"]
Role = Literal["worker", "client", "admin"]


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


class KeyInfo(Struct, frozen=True):
    name: str
    role: Role
    made_at: datetime
