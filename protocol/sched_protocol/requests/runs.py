"""These requests find, read and change runs."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from sched_protocol.jobs import Id, Instant, Name, ScheduleName, Seconds
from sched_protocol.records import FailureGroup, MessageInfo, OutputChunk, RunInfo, RunState, RunStatus

from .base import CHUNK, Limit, Request, SearchText, Wait
from .submissions import RequestId

Waiting = Literal["ready", "delayed"]
"""Queued runs are split as in `QueueInfo`: those that only need a worker, and all others."""
Action = Literal["cancel", "retry", "delete"]


class Success(NamedTuple):
    """This is all that a wait for a result needs of a run that has succeeded."""

    id: int
    job: str
    packed_result: bytes | None
    error: str | None
    """It says why the result could not be kept."""


class GetRun(Request[RunStatus | Success], frozen=True):
    run: Id
    wait: Wait = 0
    """How long to wait for the run to finish."""
    is_for_result: bool = False
    """Only then may the answer be a Success."""


class FindRun(Request[int | None], frozen=True):
    """This asks for the id of the job's newest run that has this unique key."""

    job: Name
    unique: Name
    or_none: bool = False
    """Without this, the request is refused if there is no such run."""


class FindRequest(Request[tuple[int, int] | None], frozen=True):
    """This asks for the first and last id of the runs of an enqueue that was not answered at the time.

    The answer is None if the request is in no inbox, and has left no run in the history.
    """

    request_id: RequestId
    timeout: Seconds | None = None
    """The client gives up on an absent supervisor after this long, if that is sooner than usual."""


class Selector(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A filter of a later release is refused, as ignoring it would select too many runs."""

    ids: Annotated[tuple[Id, ...], Meta(max_length=CHUNK)] | None = None
    job: Name | None = None
    queue: Name | None = None
    state: RunState | None = None
    since: Instant | None = None
    limit_key: Name | None = None
    schedule: ScheduleName | None = None
    parent: Id | None = None
    search: SearchText | None = None
    error_group: SearchText | None = None
    waiting: Waiting | None = None


class RunPage(Struct, frozen=True):
    runs: list[RunInfo]
    cursor: int | None
    """Where to go on, or None at the end. A page before the end may be empty."""


class ListRuns(Request[RunPage], frozen=True):
    selector: Selector
    before: Id | None = None
    limit: Limit = CHUNK


class RunCount(Struct, frozen=True):
    states: dict[RunState, int]
    cursor: int | None


class CountRuns(Request[RunCount], frozen=True):
    """This counts a chunk of the runs that match, newest first."""

    selector: Selector
    before: Id | None = None


class FailurePage(Struct, frozen=True):
    groups: list[FailureGroup]
    cursor: int | None


class ListFailures(Request[FailurePage], frozen=True):
    """This groups a chunk of the failed runs that match, newest first. A group may go on in later chunks."""

    selector: Selector
    before: Id | None = None


class ExplainRun(Request[list[str]], frozen=True):
    """This asks for sentences on what keeps one run from starting or ending."""

    run: Id


class ListMessages(Request[list[MessageInfo]], frozen=True):
    """This asks for the last 100 messages that were sent to a workflow, oldest first."""

    run: Id


class CallPage(Struct, frozen=True):
    calls: dict[int, bytes]
    cursor: int | None


class ListCalls(Request[CallPage], frozen=True):
    """This asks for the packed arguments of a job's queued runs, by their ids."""

    job: Name
    before: Id | None = None


class Changed(Struct, frozen=True):
    count: int
    cursor: int | None
    runs: list[int] = []
    """A dry run names them."""


class ChangeRuns(Request[Changed], frozen=True):
    once = admin = True
    action: Action
    selector: Selector
    before: Id | None = None
    dry_run: bool = False
    accept_changes: bool = False
    """A workflow that is retried may make calls that differ from its recorded ones."""
    skips_missing: bool = False
    """Otherwise an id that is not in the history is refused."""
    is_by_filter: bool = False
    """Its ids came of a dry run of its filters, so it spares the runs that a change by filter spares."""


class LoggedRun(Struct, frozen=True, array_like=True, gc=False):
    """This has what a replay of a workflow would be given now. The fields are those of its `Task`."""

    run: int
    job: str
    queue: str
    call: bytes
    log: bytes
    scheduled_for: float | None
    meta: bytes | None
    attempt: int
    """It counts as users do, without the waits."""
    failures: int
    """So many of its attempts count against its retries."""
    wait: bytes | None
    """Its encoded `Wait`, which is empty once it is over. None if its attempt has not waited."""


class LogPage(Struct, frozen=True):
    runs: list[LoggedRun]
    cursor: int | None


class ReadWorkflowLogs(Request[LogPage], frozen=True):
    """This asks for the unfinished workflows that have a log, oldest first."""

    after: Id = 0
    run: Id | None = None
    """This asks for one instead, which may also have failed or been cancelled."""


class OutputPage(Struct, frozen=True):
    chunks: list[OutputChunk]
    finished: bool
    tail: str | None = None
    """While an attempt prints more than is kept, this is its latest output."""


class ReadOutput(Request[OutputPage], frozen=True):
    run: Id
    after: tuple[Id, Id] = (0, 0)
    """The attempt and position of the last chunk read."""
    wait: Wait = 0
