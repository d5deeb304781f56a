"""These requests serve those who watch a supervisor: its state, its problems and its events."""

from typing import Annotated

from msgspec import Meta, Struct

from sched_protocol.jobs import Id, Name
from sched_protocol.limits import EVENT_NAMES, MIB
from sched_protocol.records import (
    Activity,
    Event,
    Explanation,
    JobInfo,
    JobMeter,
    Problem,
    QueueInfo,
    Span,
    Status,
    WorkerInfo,
)

from .base import Request, Wait

_FIRST_KINDS = ("store", "boot", "no_worker", "hung", "crash_loop", "schedule")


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
    names: Annotated[tuple[Name, ...], Meta(max_length=EVENT_NAMES)] = ()
    cursor: Id | None = None
    wait: Wait = 0


class Unsubscribe(Request[None], frozen=True):
    subscription: Name
