"""These requests pause work, control the supervisor, and manage its keys."""

from typing import Annotated

from msgspec import Meta

from sched_protocol.jobs import Name, ScheduleName
from sched_protocol.records import KeyInfo, Role

from .base import Request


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
