"""These operations list and change many things, in chunks that the caller does not see."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from heapq import nsmallest
from operator import attrgetter
from typing import Any, TypedDict

from msgspec.structs import replace

from sched_jobs import checks
from sched_jobs.durable import current_workflow
from sched_jobs.transport import Transport
from sched_protocol.durations import Duration, seconds, timestamp
from sched_protocol.errors import InvalidRequest
from sched_protocol.records import REVISION, RunInfo, RunState, SlotInfo
from sched_protocol.requests import (
    CHUNK,
    Action,
    ChangeRuns,
    FindRun,
    GetStatus,
    ListRuns,
    ListSlots,
    Request,
    Selector,
)
from sched_protocol.schedules.zones import check_instant

from .receipt import find_id
from .run import RunLike, read_run
from .sync_async import Steps, T, perform, send

_NEWER_FILTERS = ("limit_key", "schedule", "parent")


class _CommonFilter(TypedDict, total=False):
    job: str | None
    queue: str | None
    state: RunState | None
    since: Duration | datetime | None


class Filter(_CommonFilter, total=False):
    limit_key: str | int | None
    schedule: str | int | None
    """The schedule in a job's code has an empty name."""
    parent: RunLike | None
    """This selects the steps of a workflow."""


class ChangeOptions(_CommonFilter, total=False):
    limit_key: str | int
    schedule: str | int
    parent: RunLike
    dry_run: bool
    progress: Callable[[int], object] | None
    """It is called after each chunk, with the count so far."""


class RetryOptions(ChangeOptions, total=False):
    accept_changes: bool


def list_all(page_after: Callable[[T | None], Request[list[T]]]) -> Steps[list[T]]:
    """`page_after` makes the request for what follows the last item so far."""
    found: list[T] = []
    while True:
        page = yield from send(page_after(found[-1] if found else None))
        found += page
        if len(page) < CHUNK:
            return found


def list_runs(where: Filter, limit: int | None, before: RunLike | None, now: float) -> Steps[list[RunInfo]]:
    selector = yield from _selector(checks.given(where, Filter.__annotations__, "runs()"), now)
    cursor = None if before is None else (yield from find_id(read_run(before)))
    wanted = float("inf") if limit is None else checks.whole(limit, "limit", least=0)
    yield from _check_supervisor_knows(selector)
    runs: list[RunInfo] = []
    while len(runs) < wanted:
        page = yield from send(ListRuns(selector, cursor, int(min(CHUNK, wanted - len(runs)))))
        runs += page.runs
        if (cursor := page.cursor) is None:
            break
    return runs


def find_run(names: Iterable[str], key: str | int) -> Steps[int | None]:
    """A job's former names are tried too, as the workers may not have been deployed yet."""
    key = checks.key(key, "the unique key")
    for name in names:
        if run := (yield from send(FindRun(checks.name(name, "job"), key, or_none=True))):
            return run
    return None


def find_once(transport: Transport, names: Sequence[str], key: str | int) -> int | None:
    """In a workflow the answer is recorded, as a later replay might find a newer run."""
    if workflow := current_workflow.get():
        return workflow.record(partial(find_once, transport, names, key), f"find({key!r})")
    return perform(transport, find_run(names, key))


def list_slots(job: str, count: int, start: datetime | None) -> Steps[list[SlotInfo]]:
    instant = None if start is None else check_instant(timestamp(start, "start"), "start")
    request = ListSlots(checks.name(job, "job"), start=instant)
    checks.whole(count, "count")
    found: list[SlotInfo] = []
    while True:
        request = replace(request, limit=min(count - len(found), CHUNK))
        page = yield from send(request)
        earliest = page.slots
        while page.cursor is not None:
            page = yield from send(replace(request, cursor=page.cursor))
            earliest = nsmallest(request.limit, earliest + page.slots, attrgetter("at", "schedule"))
        found += earliest
        if len(found) == count or len(earliest) < request.limit:
            return found
        request = replace(request, after=(found[-1].at, found[-1].schedule))


def change_runs(
    action: Action, runs: tuple[RunLike | Iterable[RunLike], ...], how: ChangeOptions, now: float
) -> Steps[int]:
    known = RetryOptions if action == "retry" else ChangeOptions
    given = checks.given(how, known.__annotations__, f"{action}()")
    for name in _NEWER_FILTERS:
        if name in how and name not in given:
            whose = "every workflow" if name == "parent" else "every tenant"
            raise ValueError(f"{name}=None would {action} the runs of {whose}: to do that, leave it out")
    selector = yield from _selector(given, now)
    flags = bool(given.get("dry_run")), bool(given.get("accept_changes"))
    if runs:
        found = []
        for run in [read_run(run) for named in runs for run in checks.several(named)]:
            found.append((yield from find_id(run)))
        ids = tuple(dict.fromkeys(found))
        selectors = [replace(selector, ids=ids[start : start + CHUNK]) for start in range(0, len(ids), CHUNK)]
    elif selector == Selector():
        raise ValueError(f"name the runs to {action}, or select them by: {', '.join(Filter.__annotations__)}")
    else:
        selectors = [selector]
    yield from _check_supervisor_knows(selector)
    count = 0
    for selector in selectors:
        cursor = None
        while True:
            changed = yield from send(ChangeRuns(action, selector, cursor, *flags))
            count += changed.count
            if progress := how.get("progress"):
                progress(count)
            if (cursor := changed.cursor) is None:
                break
    return count


def _check_supervisor_knows(selector: Selector) -> Steps[None]:
    """The first release would ignore these filters, and select the runs of every tenant."""
    is_newer = any(getattr(selector, name) is not None for name in _NEWER_FILTERS)
    if is_newer and (yield from send(GetStatus())).revision < REVISION:
        raise InvalidRequest(
            "the supervisor is too old to select by limit_key, schedule or parent: upgrade it"
        )


def _selector(where: dict[str, Any], now: float) -> Steps[Selector]:
    parent = (yield from find_id(read_run(where["parent"]))) if "parent" in where else None
    state = where.get("state")
    limit_key = where.get("limit_key")
    schedule = where.get("schedule")
    if (since := where.get("since")) is not None:
        since = timestamp(since, "since") if isinstance(since, datetime) else now - seconds(since, "since")
    return Selector(
        job=checks.optional_name(where.get("job"), "job"),
        queue=checks.optional_name(where.get("queue"), "queue"),
        state=None if state is None else checks.choice(state, "state", RunState),
        since=None if since is None else max(0.0, since),
        limit_key=None if limit_key is None else checks.key(limit_key, "limit_key"),
        schedule=schedule if schedule is None or schedule == "" else checks.key(schedule, "schedule"),
        parent=parent,
    )
