"""The health checks find what is wrong with the scheduler, for all that shows it."""

from collections.abc import Iterable, Iterator
from heapq import nsmallest
from math import inf

from sched_protocol.durations import HOUR
from sched_protocol.limits import PROBLEMS
from sched_protocol.records import Problem, to_datetime
from sched_protocol.requests import Selector
from sched_protocol.text import plural
from sched_supervisor.core.core import Core
from sched_supervisor.core.model import CODE_SCHEDULE, RunRecord
from sched_supervisor.core.scheduling.slots import provisional

from . import holds, schedule_health

_BROKEN_SCHEDULES = 10
_HUNG_SLOTS = 3
_HUNG_SECONDS = HOUR
_HUNG_TIMES_USUAL = 3


def problems(core: Core, only: str | None = None) -> Iterator[Problem]:
    """Those of all jobs, or `only` those of one."""
    yield from (each for each in _of_jobs(core, only) if only in (None, each.job))
    yield from schedule_health.problems(core, only)


def in_order(found: Iterable[Problem]) -> list[Problem]:
    """What fails `sched health` comes first, and then the newest."""
    return nsmallest(
        PROBLEMS, found, lambda each: (each.is_warning, -each.since.timestamp() if each.since else -inf)
    )


def _of_jobs(core: Core, only: str | None) -> Iterator[Problem]:
    counts = core.store.runs.counts
    jobs = counts.by_job.keys() if only is None else counts.by_job.keys() & {only}
    for job in core.space.blocked:
        cause = "the store's disk has no room for their results. Free some, or delete queued or failed runs"
        yield Problem("store", job, f"Runs of {job} cannot start: {cause}.", job)
    yield from _stranded(core, jobs)
    for job in jobs if counts.by_stage["held"] else ():
        if text := describe_held(core, job):
            yield Problem("no_worker", job, text, job)
    runner = core.schedule_runner
    for causes, describe in (
        (runner.unfit, describe_unfit_schedules),
        (runner.stalled, describe_stalled_schedules),
    ):
        for job in causes:
            if text := describe(core, job):
                name, cause = next(iter(causes[job].items()))
                yield Problem("schedule", job, text, job, name, cause=cause)
    for run in hung(core, core.workers.running()):
        text = f"{run.job} is not firing. {describe_running(core, run, is_hung=True)}"
        since = to_datetime(run.started_at)
        yield Problem("hung", run.job, text, run.job, run.schedule, since, run.blocked_slots, run.id)
    for schedule in core.store.schedules.broken(_BROKEN_SCHEDULES):
        name = schedule.name or "in the code"
        text = f"The schedule {name} of {schedule.job} cannot be read, and has stopped."
        yield Problem("schedule", schedule.job, text, schedule.job, schedule.name)


def describe_held(core: Core, job: str) -> str | None:
    if not (count := core.store.runs.counts.count(job, {"held"})):
        return None
    [first] = core.store.history.describe([run.id for run in core.store.runs.page(job, "held", 0, 1)])
    schedule = f" (schedule {first.schedule})" if first.schedule else ""
    subject = f"Run {first.id} of {job}{schedule}"
    return f"{subject} is held until the code is changed to fit: {first.error}.{_so_are(count - 1)}"


def describe_unfit_schedules(core: Core, job: str) -> str | None:
    if not (causes := core.schedule_runner.unfit.get(job)):
        return None
    name, cause = next(iter(causes.items()))
    others = f" Nor do those of {len(causes) - 1:,} more." if len(causes) > 1 else ""
    return f"The schedule {name} of {job} cannot run, as its arguments do not fit {cause}.{others}"


def describe_stalled_schedules(core: Core, job: str) -> str | None:
    if job not in core.catalog.jobs or not (causes := core.schedule_runner.stalled.get(job)):
        return None
    name, cause = next(iter(causes.items()))
    others = _so_are(len(causes) - 1)
    schedule = f"The schedule {name or 'in the code'} of {job}"
    return f"{schedule} is held until the supervisor is restarted and knows its holidays: {cause}.{others}"


def _so_are(others: int) -> str:
    return f" So {'is' if others == 1 else 'are'} {others:,} more." if others else ""


def _stranded(core: Core, jobs: Iterable[str]) -> Iterator[Problem]:
    """Ready runs that no worker can take."""
    for name in jobs:
        for (queue, stage), count in core.store.runs.counts.by_job[name].items():
            if (
                stage == "ready"
                and not core.catalog.paused(name, queue)
                and _has_no_worker(core, name, queue)
            ):
                cause = f"no worker has that job and serves queue {queue}"
                text = f"{plural(count, 'run')} of {name} cannot start: {cause}."
                yield Problem("no_worker", name, text, name)


def _has_no_worker(core: Core, job: str, queue: str) -> bool:
    """A worker that is being replaced counts, if the code defines the job."""
    known = core.catalog.get(job)
    booting = any(worker.jobs is None and worker.serves(queue) for worker in core.workers.by_id.values())
    return not core.workers.able(job, queue) and not (booting and known and known.code_ids)


def hung(core: Core, running: Iterable[RunRecord]) -> list[RunRecord]:
    """Those that keep their schedules from firing, for far longer than usual, with no end in sight."""
    blocking = [run for run in running if _blocks_without_timeout(core, run)]
    usual = {job: _usual_seconds(core, job) for job in {run.job for run in blocking}}
    return [run for run in blocking if core.clock.wall - run.started_at > _HUNG_TIMES_USUAL * usual[run.job]]


def _usual_seconds(core: Core, job: str) -> float:
    """After a restart, only the history knows that a job's runs are long."""
    if (measured := core.dispatcher.durations.measured.get(job)) is not None:
        return measured
    ids, _ = core.store.search.scan(Selector(job=job, state="succeeded"), None, 1)
    for last in core.store.history.describe(ids):
        if last.started_at and last.finished_at:
            return (last.finished_at - last.started_at).total_seconds()
    return 0.0


def _blocks_without_timeout(core: Core, run: RunRecord) -> bool:
    spec = core.catalog.spec(run.job)
    elapsed = core.clock.wall - run.started_at
    if run.timeout or spec.timeout or elapsed <= 0:
        return False
    slots = run.blocked_slots
    if run.schedule == CODE_SCHEDULE and spec.schedule and spec.schedule.counts_from_finish:
        # It skips nothing, and a long run is the very reason for such a schedule, so only the hour counts.
        span = provisional(spec.schedule).span(run.started_at, core.clock.wall, run.started_at, 0)
        slots = min(span.count - 1, 1)
    return slots >= _HUNG_SLOTS or (slots > 0 and elapsed > _HUNG_SECONDS)


def describe_running(core: Core, run: RunRecord, is_hung: bool) -> str:
    text = f"Run {run.id} has been running for {holds.rounded(core.clock.wall - run.started_at)}"
    if run.blocked_slots:
        text += f", and has made the schedule skip {run.blocked_slots} of its slots"
    return f"{text}. It may be hung: `sched cancel {run.id}` ends it." if is_hung else f"{text}."
