"""These requests can do without their answers, and so can wait in an inbox."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from sched_protocol.errors import InvalidRequest
from sched_protocol.jobs import DEFAULT_QUEUE, Id, Instant, Name, Priority, Seconds, Shape, SlotOptions
from sched_protocol.limits import DEPENDENCIES, ENQUEUE_RUNS, MESSAGE_BYTES, MIB, PARENT_RUNS
from sched_protocol.records import ScheduleInfo
from sched_protocol.schedules import Schedule

from .base import PackedCall, Request

RequestId = Annotated[bytes, Meta(min_length=16, max_length=16)]
RunRef = tuple[RequestId, Annotated[int, Meta(ge=0, lt=ENQUEUE_RUNS)]]
"""It names a run whose id the client has not learnt, by its request and its place in that."""
RUN_REF = r"([0-9a-f]{32})-([0-9]{1,5})"
"""This pattern matches a RunRef as text."""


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


class Send(Request[bool], frozen=True):
    """This stores a message for a workflow. The answer is whether that was still unfinished."""

    once = True
    name: Name
    value: PackedCall
    run: Id | None = None
    ref: RunRef | None = None
    key: tuple[Name, Name] | None = None
    """Without a `run` or its `ref`, it goes to the newest run of this job with this unique key."""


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
