"""The views turn the core's state into listings for clients."""

from collections import Counter, defaultdict
from heapq import nsmallest
from itertools import islice
from math import inf

from msgspec.structs import replace

from sched_protocol import requests
from sched_protocol.errors import UnknownRun
from sched_protocol.failures import error_group
from sched_protocol.limits import MIB
from sched_protocol.records import (
    FailureGroup,
    JobInfo,
    JobState,
    LastResult,
    QueueInfo,
    RunState,
    RunStatus,
    ScheduleInfo,
    SlotInfo,
    WorkerInfo,
    to_datetime,
)
from sched_protocol.schedules.coming import Slot, coming_slots
from sched_protocol.values import brief, show_call
from sched_protocol.wire import encode
from sched_supervisor.core.core import Core
from sched_supervisor.core.model import JobRecord, ScheduleState, Scope, count_failures
from sched_supervisor.core.stages import QUEUED, STATE_OF, UNFINISHED, Stage
from sched_supervisor.core.state.catalog import EVERYTHING
from sched_supervisor.core.store import ScheduleSummary

from .schedule_health import is_failing

_OUTPUT_CHUNKS = 100
_GROUPED_RUNS = 1000
_COUNTED_RUNS = 2000
_CALL_PAGE_BYTES = 4 * MIB
_READ_BYTES = _CALL_PAGE_BYTES // 32
"""Arguments that are stored apart count for this beside their size, as each takes a round trip."""
_LOG_PAGE_BYTES = MIB
_LOG_READ_BYTES = _LOG_PAGE_BYTES // 100
"""A log or a call that is stored apart counts for this too."""
_ROUNDING = 1e-4
"""A slot and its datetime differ by less than this."""


def run_status(core: Core, run_id: int) -> RunStatus:
    return with_steps(core, own_status(core, run_id))


def with_steps(core: Core, status: RunStatus) -> RunStatus:
    """This adds what is only for people to read, which a wait for a result is spared."""
    steps = core.store.history.steps(status.id) if status.is_workflow else []
    return replace(status, steps=steps, arguments=brief(status.packed_call, show_call))


def own_status(core: Core, run_id: int) -> RunStatus:
    if status := core.store.history.status(run_id):
        return status
    raise UnknownRun.named(run_id)


def log_page(core: Core, request: requests.ReadWorkflowLogs) -> requests.LogPage:
    store = core.store
    is_one = request.run is not None
    workflows = store.workflows
    records = workflows.get([request.run or 0]) if is_one else workflows.page(request.after, requests.CHUNK)
    runs = [run for run in store.runs.get(records) if is_one or run.stage in UNFINISHED]
    endings = store.history.count_endings([run.id for run in runs if run.attempts > run.waits])
    page = []
    room = _LOG_PAGE_BYTES
    for run in runs:
        record = records[run.id]
        logged = requests.LoggedRun(
            run=run.id,
            job=run.job,
            queue=run.queue,
            call=run.call or store.runs.call_of(run.id),
            log=core.workflow_logs.whole_log(record),
            scheduled_for=run.scheduled_for,
            meta=run.meta,
            attempt=run.attempts - run.waits + (run.stage in QUEUED),
            failures=count_failures(endings, run.id),
            wait=encode(record.wait) if record.wait else None,
        )
        page.append(logged)
        reads = (run.call is None) + (record.size > len(record.tail))
        room -= len(logged.call) + record.size + len(run.meta or b"") + reads * _LOG_READ_BYTES
        if room <= 0:
            return requests.LogPage(page, run.id)
    return requests.LogPage(page, max(records) if len(records) == requests.CHUNK else None)


def run_with_key(core: Core, name: str, key: str) -> int | None:
    job = core.catalog.get(name)
    held = core.store.unique_keys.holder(job.spec.name if job else name, key)
    return held.run if held else None


def run_page(core: Core, request: requests.ListRuns) -> requests.RunPage:
    ids, cursor = core.store.search.scan(request.selector, request.before, request.limit)
    return requests.RunPage(core.store.history.describe(ids), cursor)


def run_count(core: Core, request: requests.CountRuns) -> requests.RunCount:
    ids, cursor = core.store.search.scan(request.selector, request.before, _COUNTED_RUNS)
    return requests.RunCount(
        Counter(STATE_OF[stage] for stage in core.store.runs.stages(ids).values()), cursor
    )


def failure_page(core: Core, request: requests.ListFailures) -> requests.FailurePage:
    if request.selector.state not in (None, "failed"):
        return requests.FailurePage([], None)
    ids, cursor = core.store.search.scan(
        replace(request.selector, state="failed"), request.before, _GROUPED_RUNS
    )
    members: defaultdict[tuple[str, str], list[tuple[float, int, str]]] = defaultdict(list)
    for run, job, error, finished_at in core.store.history.errors(ids):
        members[job, error_group(error)].append((finished_at, run, error))
    groups = []
    for (job, group), runs in members.items():
        last_at, run, error = max(runs)
        times = {"first_at": to_datetime(min(runs)[0]), "last_at": to_datetime(last_at)}
        groups.append(
            FailureGroup(job=job, error_group=group, count=len(runs), run=run, error=error, **times)
        )
    return requests.FailurePage(groups, cursor)


def call_page(core: Core, request: requests.ListCalls) -> requests.CallPage:
    selector = requests.Selector(job=request.job, state="queued")
    ids, cursor = core.store.search.scan(selector, request.before, requests.CHUNK)
    calls: dict[int, bytes] = {}
    room = _CALL_PAGE_BYTES
    for run in reversed(core.store.runs.get(ids)):
        calls[run.id] = run.call or core.store.runs.call_of(run.id)
        room -= len(calls[run.id]) + (0 if run.call else _READ_BYTES)
        if room <= 0:
            return requests.CallPage(calls, run.id)
    return requests.CallPage(calls, cursor)


def output_page(core: Core, request: requests.ReadOutput) -> requests.OutputPage:
    runs = core.store.runs.get([request.run])
    if not runs:
        raise UnknownRun.named(request.run)
    chunks = core.store.history.output(request.run, request.after, _OUTPUT_CHUNKS)
    finished = runs[0].stage not in UNFINISHED and len(chunks) < _OUTPUT_CHUNKS
    worker = core.workers.holder(request.run)
    return requests.OutputPage(chunks, finished, worker.runs[request.run].output_tail if worker else None)


def job_page(core: Core, after: str) -> list[JobInfo]:
    return job_infos(core, nsmallest(requests.CHUNK, (name for name in core.catalog.jobs if name > after)))


def job_infos(core: Core, names: list[str]) -> list[JobInfo]:
    summary = core.store.schedules.summary(names)
    blocked = {job for job, _ in _blocked_by_running(core)}
    return [_job_info(core, name, summary.get(name, ScheduleSummary()), name in blocked) for name in names]


def _blocked_by_running(core: Core) -> set[tuple[str, str | None]]:
    return {(run.job, run.schedule) for run in core.workers.running() if run.blocked_slots}


def _job_info(core: Core, name: str, schedules: ScheduleSummary, is_blocked: bool) -> JobInfo:
    job = core.catalog.jobs[name]
    next_at = schedules.next_at
    is_overdue = next_at is not None and next_at < core.clock.wall
    held = _count_held(core, name, schedules)
    if is_overdue and not core.catalog.paused(name, job.spec.queue):
        if unparked := core.store.schedules.next_unparked(name):
            next_at = unparked
        else:
            held = schedules.total - schedules.paused
    runs = core.store.runs.counts.states(name)
    return JobInfo(
        name=name,
        state=_job_state(core, job, runs, scheduled=next_at is not None),
        paused=Scope("job", name) in core.catalog.pauses,
        next_at=to_datetime(next_at),
        spec=job.spec,
        schedules=schedules.total,
        paused_schedules=schedules.paused,
        held_schedules=held,
        is_skipping=is_blocked or any(streak.run for streak in core.streaks.of(name, "starved").values()),
        runs=runs,
        workers=len(core.workers.able(name, job.spec.queue)),
        last_state=job.last_state,
        last_success_at=to_datetime(job.last_success_at),
        is_failing=is_failing(core, name),
    )


def _count_held(core: Core, job: str, schedules: ScheduleSummary) -> int:
    runner = core.schedule_runner
    held = runner.unfit.get(job, {}).keys() | runner.stalled.get(job, {}).keys()
    if held and schedules.paused:
        held -= {each.name for each in core.store.schedules.paused(job, requests.CHUNK)}
    return len(held)


def schedule_page(core: Core, request: requests.ListSchedules) -> list[ScheduleInfo]:
    job = core.catalog.find(request.job).spec.name if request.job else None
    return schedule_infos(core, core.store.schedules.page(job, request.after, request.limit))


def found_schedules(core: Core, request: requests.FindSchedules) -> requests.SchedulePage:
    job = core.catalog.find(request.job).spec.name if request.job else None
    if job and request.names is not None:
        return requests.SchedulePage(schedule_infos(core, core.store.schedules.get(job, request.names)), None)
    schedules, cursor = core.store.schedules.find(replace(request, job=job))
    return requests.SchedulePage(schedule_infos(core, schedules), cursor)


def schedule_infos(core: Core, schedules: list[ScheduleState]) -> list[ScheduleInfo]:
    blocked = _blocked_by_running(core)
    return [_schedule_info(core, schedule, schedule.key in blocked) for schedule in schedules]


def _schedule_info(core: Core, schedule: ScheduleState, is_blocked: bool) -> ScheduleInfo:
    job, name = schedule.key
    starved = core.streaks.get(job, "starved", name)
    runner = core.schedule_runner
    return ScheduleInfo(
        job=schedule.job,
        name=schedule.name,
        rule=schedule.rule,
        anchor=to_datetime(schedule.anchor),
        next_at=to_datetime(schedule.next_at),
        packed_call=schedule.call,
        options=schedule.options,
        paused=schedule.paused,
        last=_last_result(core, schedule),
        is_skipping=is_blocked or bool(starved and starved.run),
        hold=runner.unfit.get(job, {}).get(name) or runner.stalled.get(job, {}).get(name),
    )


def _last_result(core: Core, schedule: ScheduleState) -> LastResult | None:
    streak = core.streaks.get(schedule.job, "failing", schedule.name)
    if (last := schedule.last_run) is None:
        return None
    failures = (streak.cause, streak.count, to_datetime(streak.since)) if streak else (None, 0, None)
    return LastResult(last.run, last.state, to_datetime(last.ended_at), *failures)


def slot_page(core: Core, request: requests.ListSlots) -> requests.SlotPage:
    job = core.catalog.find(request.job).spec.name
    cursor = None
    if request.start is None and request.after is None:
        schedules = core.store.schedules.soonest(job, request.limit, calls=False)
    else:
        after = (job, request.cursor) if request.cursor else ("", "")
        schedules = core.store.schedules.page(job, after, requests.CHUNK, calls=False)
        cursor = schedules[-1].name if len(schedules) == requests.CHUNK else None
    firsts = filter(None, (_first_slot(schedule, request.start) for schedule in schedules))
    start = request.after[0].timestamp() - _ROUNDING if request.after else -inf
    slots = (SlotInfo(to_datetime(s.at), s.name, s.rule) for s in coming_slots(firsts, start, request.grid))
    unread = (slot for slot in slots if not request.after or (slot.at, slot.schedule) > request.after)
    return requests.SlotPage(list(islice(unread, request.limit)), cursor)


def _first_slot(schedule: ScheduleState, start: float | None) -> Slot | None:
    if (rule := schedule.rule) is None or schedule.paused:
        return None
    try:
        # A rule that has gone bad raises here, and has no more slots.
        following = rule.next_slot(schedule.anchor if start is None else start, schedule.anchor)
    except ValueError:
        return None
    at = schedule.next_at if start is None else following
    return None if at is None else Slot(at, schedule.name, rule, schedule.anchor)


def queues(core: Core) -> list[QueueInfo]:
    counts: defaultdict[str, Counter[Stage]] = defaultdict(Counter)
    for of_job in core.store.runs.counts.by_job.values():
        for (queue, stage), count in of_job.items():
            counts[queue][stage] += count
    names = {job.spec.queue for job in core.catalog.jobs.values()} | counts.keys()
    names |= {scope.name for scope in core.catalog.pauses if scope.kind == "queue"}
    return [
        QueueInfo(
            name=name,
            paused=not core.catalog.pauses.isdisjoint((EVERYTHING, Scope("queue", name))),
            ready=counts[name]["ready"],
            delayed=sum(counts[name][stage] for stage in QUEUED - {"ready"}),
            running=counts[name]["running"],
            failed=counts[name]["failed"] + counts[name]["dead"],
            workers=sum(worker.is_serving and worker.serves(name) for worker in core.workers.by_id.values()),
        )
        for name in sorted(names)
    ]


def workers(core: Core) -> list[WorkerInfo]:
    return [
        WorkerInfo(
            id=worker.id,
            pid=worker.profile.pid,
            host=worker.profile.host,
            state=worker.state,
            queues=worker.profile.queues,
            runs=list(worker.runs),
            jobs=sorted({run.job for run in worker.runs.values()}),
            memory=worker.memory,
            attempts=worker.attempts,
            started_at=to_datetime(worker.profile.started_at),
        )
        for worker in core.workers.by_id.values()
        if worker.profile
    ]


def _job_state(core: Core, job: JobRecord, runs: dict[RunState, int], scheduled: bool) -> JobState:
    if job.cancelled:
        return "cancelled"
    if runs["running"]:
        return "running"
    if core.catalog.paused(job.spec.name, job.spec.queue):
        return "paused"
    if scheduled or runs["queued"]:
        return "pending"
    return "failed" if job.last_state == "failed" and is_failing(core, job.spec.name) else "idle"
