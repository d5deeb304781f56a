"""These views show jobs, schedules, queues and workers to clients."""

from collections import Counter, defaultdict
from heapq import nsmallest
from itertools import islice
from math import inf

from msgspec.structs import replace

from sched_protocol import requests
from sched_protocol.records import (
    JobInfo,
    JobState,
    LastResult,
    QueueInfo,
    RunState,
    ScheduleInfo,
    SlotInfo,
    WorkerInfo,
    to_datetime,
)
from sched_protocol.schedules.coming import Slot, coming_slots
from sched_supervisor.core.core import Core
from sched_supervisor.core.model import JobRecord, ScheduleState, Scope
from sched_supervisor.core.stages import QUEUED, Stage
from sched_supervisor.core.state.catalog import EVERYTHING
from sched_supervisor.core.store import ScheduleSummary

from .schedule_health import is_failing

_ROUNDING = 1e-4
"""A slot and its datetime differ by less than this."""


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
