"""These operations list and change many things, in chunks that the caller does not see."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from heapq import nsmallest
from operator import attrgetter
from typing import Any, NamedTuple, TypedDict, TypeVar

from msgspec.structs import replace

from sched_jobs import checks
from sched_jobs.durable import current_workflow
from sched_jobs.transport import Transport
from sched_protocol.durations import Duration, seconds, timestamp
from sched_protocol.errors import InvalidRequest
from sched_protocol.failures import FailureGroups
from sched_protocol.limits import LATEST_TIME, SEARCH_CHARACTERS
from sched_protocol.records import (
    REVISION,
    BackfilledSlot,
    FailureGroup,
    RunInfo,
    RunState,
    ScheduleInfo,
    SlotInfo,
)
from sched_protocol.requests import (
    CHUNK,
    Action,
    Backfill,
    BackfillPage,
    ChangeRuns,
    FailurePage,
    FindRun,
    FindSchedules,
    GetStatus,
    ListFailures,
    ListRuns,
    ListSchedules,
    ListSlots,
    Request,
    SchedulePage,
    Selector,
    Waiting,
)
from sched_protocol.schedules.zones import check_instant
from sched_protocol.text import quoted, storable

from .receipt import find_id
from .run import RunLike, read_run
from .sync_async import Steps, T, perform, send

_NEWER_FILTERS = {
    "limit_key": "every tenant",
    "schedule": "every tenant",
    "parent": "every workflow",
    "search": "any text",
    "error_group": "every error",
    "waiting": "every state",
}
"""The first release lacks these. Each is given with what a change would reach without it."""

Named = tuple[RunLike | Iterable[RunLike], ...]
Progress = Callable[[int], object]
_Page = TypeVar("_Page", bound=BackfillPage | FailurePage | SchedulePage)


class Plan(NamedTuple):
    """A plan is a change that has yet to be made, with the runs that it would have changed at the time."""

    request: ChangeRuns
    runs: list[int]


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
    search: str | int | None
    """This text is in the run's arguments, `meta`, keys or error, in any letter case."""
    error_group: str | None
    """This is the field of that name of one of `failures()`."""
    waiting: Waiting | None


class ChangeOptions(_CommonFilter, total=False):
    limit_key: str | int
    schedule: str | int
    parent: RunLike
    search: str | int
    error_group: str
    waiting: Waiting
    dry_run: bool
    progress: Progress | None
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


def _read_pages(request: Request[_Page], field: str) -> Steps[list[_Page]]:
    """Each page's cursor goes in this `field` of the request for the next."""
    pages = [(yield from send(request))]
    while (cursor := pages[-1].cursor) is not None:
        pages.append((yield from send(replace(request, **{field: cursor}))))
    return pages


def list_runs(where: Filter, limit: int | None, before: RunLike | None, now: float) -> Steps[list[RunInfo]]:
    selector = yield from read_selector(checks.given(where, Filter.__annotations__, "runs()"), now)
    cursor = None if before is None else (yield from find_id(read_run(before)))
    wanted = float("inf") if limit is None else checks.whole(limit, "limit", least=0)
    yield from check_supervisor_knows(selector)
    runs: list[RunInfo] = []
    while len(runs) < wanted:
        page = yield from send(ListRuns(selector, cursor, int(min(CHUNK, wanted - len(runs)))))
        runs += page.runs
        if (cursor := page.cursor) is None:
            break
    return runs


def list_failures(where: Filter, now: float) -> Steps[list[FailureGroup]]:
    selector = yield from read_selector(checks.given(where, Filter.__annotations__, "failures()"), now)
    yield from _check_revision("group failures")
    groups = FailureGroups()
    for page in (yield from _read_pages(ListFailures(selector), "before")):
        groups.add(page.groups)
    return groups.newest_first()


def list_schedules(job: str | None, search: str | int | None) -> Steps[list[ScheduleInfo]]:
    if search is None:
        return (
            yield from list_all(lambda last: ListSchedules(job, (last.job, last.name) if last else ("", "")))
        )
    request = FindSchedules(job, _search_text(search, "search"))
    yield from _check_revision("search schedules")
    pages = yield from _read_pages(request, "after")
    return [schedule for page in pages for schedule in page.schedules]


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


def backfill_slots(
    job: str, start: datetime, end: datetime, schedule: str | int | None, dry_run: bool
) -> Steps[list[BackfilledSlot]]:
    name = None if schedule in (None, "") else checks.key(schedule, "schedule")
    first, last = checks.instant(start, "start"), checks.instant(end, "end")
    pages = yield from _read_pages(
        Backfill(checks.name(job, "job"), first, last, name, bool(dry_run)), "start"
    )
    return [slot for page in pages for slot in page.slots]


def change_runs(action: Action, runs: Named, how: ChangeOptions, now: float) -> Steps[int]:
    request, ids = yield from _change_request(action, runs, how, now)
    count, _ = yield from _change(request, ids, how.get("progress"))
    return count


def plan_change(action: Action, runs: Named, how: ChangeOptions, now: float) -> Steps[Plan]:
    request, ids = yield from _change_request(action, runs, how, now)
    request = replace(request, dry_run=False, skips_missing=True, is_by_filter=ids is None)
    yield from _check_revision("plan a change")
    _, found = yield from _change(replace(request, dry_run=True), ids, how.get("progress"))
    return Plan(request, sorted(found, reverse=True))


def apply_plan(plan: Plan, progress: Progress | None) -> Steps[int]:
    count, _ = yield from _change(plan.request, plan.runs, progress)
    return count


def _change_request(
    action: Action, runs: Named, how: ChangeOptions, now: float
) -> Steps[tuple[ChangeRuns, list[int] | None]]:
    """The request without its ids, and those, unless it goes by filters alone."""
    known = RetryOptions if action == "retry" else ChangeOptions
    given = checks.given(how, known.__annotations__, f"{action}()")
    for name, whose in _NEWER_FILTERS.items():
        if name in how and name not in given:
            raise ValueError(f"{name}=None would {action} the runs of {whose}: to do that, leave it out")
    if "progress" in given and not callable(progress := given["progress"]):
        raise TypeError(f"progress must be a function that takes the count so far, not {quoted(progress)}")
    selector = yield from read_selector(given, now)
    if not runs and selector == Selector():
        raise ValueError(f"name the runs to {action}, or select them by: {', '.join(Filter.__annotations__)}")
    ids = []
    for run in [read_run(run) for named in runs for run in checks.several(named)]:
        ids.append((yield from find_id(run)))
    yield from check_supervisor_knows(selector)
    request = ChangeRuns(
        action, selector, None, bool(given.get("dry_run")), bool(given.get("accept_changes"))
    )
    return request, [*dict.fromkeys(ids)] if runs else None


def _change(
    request: ChangeRuns, ids: list[int] | None, progress: Progress | None
) -> Steps[tuple[int, list[int]]]:
    """Returns how many runs it changed and, from a dry run, which."""
    selectors = [request.selector]
    if ids is not None:
        chunks = (tuple(ids[start : start + CHUNK]) for start in range(0, len(ids), CHUNK))
        selectors = [replace(request.selector, ids=chunk) for chunk in chunks]
    count = 0
    runs: list[int] = []
    for selector in selectors:
        cursor = None
        while True:
            changed = yield from send(replace(request, selector=selector, before=cursor))
            count += changed.count
            runs += changed.runs
            if progress:
                progress(count)
            if (cursor := changed.cursor) is None:
                break
    return count, runs


def check_supervisor_knows(selector: Selector) -> Steps[None]:
    """The first release would ignore these filters, and select the runs of every tenant."""
    if newer := [name for name in _NEWER_FILTERS if getattr(selector, name) is not None]:
        yield from _check_revision(f"select by {' and '.join(newer)}")


def _check_revision(purpose: str) -> Steps[None]:
    if (yield from send(GetStatus())).revision < REVISION:
        raise InvalidRequest(f"the supervisor is too old to {purpose}: upgrade it")


def _search_text(value: object, field: str) -> str:
    """Blank text is refused, as it would select every run."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise TypeError(f"{field} must be text or a whole number, not {quoted(value)}")
    if not 0 < len(text := storable(str(value)).strip()) <= SEARCH_CHARACTERS:
        raise ValueError(f"{field} must have 1 to {SEARCH_CHARACTERS} characters, beside spaces")
    return text


def read_selector(where: dict[str, Any], now: float) -> Steps[Selector]:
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
        since=None if since is None else min(max(0.0, since), LATEST_TIME),
        limit_key=None if limit_key is None else checks.key(limit_key, "limit_key"),
        schedule=schedule if schedule is None or schedule == "" else checks.key(schedule, "schedule"),
        parent=parent,
        waiting=checks.choice(where["waiting"], "waiting", Waiting) if "waiting" in where else None,
        search=_search_text(where["search"], "search") if "search" in where else None,
        error_group=_search_text(where["error_group"], "error_group") if "error_group" in where else None,
    )
