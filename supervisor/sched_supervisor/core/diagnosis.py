"""Says in plain words what holds a job, and what is wrong with the whole."""

from collections.abc import Iterator
from shlex import quote

from sched_protocol.durations import HOUR, spell
from sched_protocol.records import Explanation, Problem
from sched_protocol.requests import Selector
from sched_protocol.schedules import Every
from sched_protocol.text import plural

from .catalog import EVERYTHING
from .core import Core
from .model import Job, Run
from .slots import CATCH_UP_SLOTS
from .stages import QUEUED
from .timetable import CODE_SCHEDULE
from .views import job_infos, schedule_info

_SHOWN = 10
_HUNG_SLOTS = 3
_HUNG_SECONDS = HOUR
_HUNG_TIMES_USUAL = 3
_CATCH_UP = {
    "latest": "the latest will run",
    "skip": "none will run",
    "all": f"up to {CATCH_UP_SLOTS:,} will run",
}


def explain(core: Core, name: str) -> Explanation:
    job = core.catalog.find(name)
    name = job.spec.name
    recent, _ = core.ledger.history.scan(Selector(job=name), None, _SHOWN)
    return Explanation(
        job=job_infos(core, [name])[0],
        schedules=[schedule_info(plan) for plan in core.ledger.plans.soonest(name, _SHOWN)],
        holds=[*_pauses(core, job), *_absences(core, job), *_occupations(core, job), *_waits(core, job)],
        recent=core.ledger.history.describe(recent),
    )


def problems(core: Core) -> Iterator[Problem]:
    if shortage := core.ledger.shortage(0):
        yield Problem("store", "store", shortage)
    yield from _stranded(core)
    for run in core.roster.running():
        if _is_hung(core, run):
            yield Problem("hung", run.job, f"{run.job} is not firing. {_describe(core, run)}")
    for plan in core.ledger.plans.broken(_SHOWN):
        text = f"The schedule {plan.name or 'in the code'} of {plan.job} cannot be read, and has stopped."
        yield Problem("schedule", plan.job, text)


def _stranded(core: Core) -> Iterator[Problem]:
    """Ready runs that no worker can take."""
    for name, counts in core.ledger.runs.census.by_job.items():
        for (queue, stage), count in counts.items():
            if stage != "ready" or core.catalog.paused(name, queue):
                continue
            if _has_no_worker(core, name, queue):
                cause = f"no worker has that job and serves queue {queue}"
                yield Problem("no_worker", name, f"{plural(count, 'run')} of {name} cannot start: {cause}.")


def _has_no_worker(core: Core, job: str, queue: str) -> bool:
    """A worker that is being replaced counts, if the code defines the job."""
    known = core.catalog.get(job)
    coming = any(worker.jobs is None and worker.serves(queue) for worker in core.roster.workers.values())
    return not core.roster.able(job, queue) and not (coming and known and known.sources)


def _is_hung(core: Core, run: Run) -> bool:
    """Whether it keeps its schedule from firing, for far longer than usual, with no end in sight."""
    spec, elapsed = core.catalog.spec(run.job), core.clock.wall - run.started_at
    usual = core.dispatcher.durations.get(run.job, 0.0)
    if run.timeout or spec.timeout or elapsed <= _HUNG_TIMES_USUAL * usual:
        return False
    slots = run.blocked_slots
    if run.schedule == CODE_SCHEDULE and isinstance(spec.schedule, Every) and spec.schedule.after_finish:
        # It skips nothing, and a long run is the very reason for such a schedule, so only the hour counts.
        slots = int(elapsed > spec.schedule.interval)
    return slots >= _HUNG_SLOTS or (slots > 0 and elapsed > _HUNG_SECONDS)


def _describe(core: Core, run: Run) -> str:
    text = f"Run {run.id} has been running for {spell(round(max(core.clock.wall - run.started_at, 0), 1))}"
    if run.blocked_slots:
        text += f", and has made the schedule skip {run.blocked_slots} of its slots"
    return f"{text}. It may be hung: `sched cancel {run.id}` ends it." if _is_hung(core, run) else f"{text}."


def _pauses(core: Core, job: Job) -> Iterator[str]:
    name, pauses = job.spec.name, core.catalog.pauses
    if EVERYTHING in pauses:
        yield "Everything is paused: `sched resume` lets it go on."
    if ("job", name) in pauses:
        yield f"The job is paused: `sched resume {quote(name)}` lets it go on."
    for queue in _queues(core, job):
        if ("queue", queue) in pauses:
            yield f"Queue {queue} is paused: `sched resume --queue {quote(queue)}` lets it go on."
    if core.catalog.paused(name, job.spec.queue):
        slots = [plan.next_at for plan in core.ledger.plans.soonest(name, 1)]
        if any(slot is not None and slot <= core.clock.wall for slot in slots):
            missed = job.spec.missed
            yield f'Slots have passed in the pause. When it ends, {_CATCH_UP[missed]} (missed="{missed}").'


def _absences(core: Core, job: Job) -> Iterator[str]:
    if job.cancelled:
        yield "The job was cancelled."
    if not job.sources:
        yield "No worker has this job: it is not in the code they booted. Its runs are kept until one has."
        return
    for queue in _queues(core, job):
        able = core.roster.able(job.spec.name, queue)
        if not able:
            yield f"No worker has this job and serves queue {queue}."
        elif (
            all(worker.runs for worker in able)
            and (queue, "ready") in core.ledger.runs.census.by_job[job.spec.name]
        ):
            yield f"Every worker that could take it from queue {queue} is busy."


def _occupations(core: Core, job: Job) -> Iterator[str]:
    spec = job.spec
    running = [run for run in core.roster.running() if run.job == spec.name]
    for run in sorted(running, key=lambda run: -run.blocked_slots)[:_SHOWN]:
        yield _describe(core, run)
    keys = [gate[1] for gate in core.lanes.held if isinstance(gate, tuple) and gate[0] == spec.name]
    for key in keys[:_SHOWN]:
        scope = f" for key {key}" if key else ""
        if spec.concurrency and sum(run.limit_key == key for run in running) >= spec.concurrency:
            yield f"It is at its concurrency limit of {spec.concurrency}{scope}."
        elif spec.rate:
            yield f"It is at its rate limit of {spec.rate.count} in {spell(spec.rate.period)}{scope}."


def _waits(core: Core, job: Job) -> Iterator[str]:
    census = core.ledger.runs.census
    if delayed := census.count(job.spec.name, {"delayed"}):
        yield f"It has {plural(delayed, 'run')} queued for later, by a delay or a retry."
    if waiting := census.count(job.spec.name, {"waiting"}):
        yield f"It has {plural(waiting, 'run')} waiting for other runs to finish."


def _queues(core: Core, job: Job) -> list[str]:
    counts = core.ledger.runs.census.by_job.get(job.spec.name, ())
    return sorted({job.spec.queue} | {queue for queue, stage in counts if stage in QUEUED})
