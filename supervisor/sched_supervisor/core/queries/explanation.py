"""An explanation says in plain words what holds a job, for `sched why`."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from math import inf
from shlex import quote

from sched_protocol.records import Explanation
from sched_protocol.requests import CHUNK, Selector
from sched_protocol.text import plural
from sched_supervisor.core.core import Core
from sched_supervisor.core.model import JobRecord
from sched_supervisor.core.scheduling.slots import CATCH_UP_SLOTS
from sched_supervisor.core.stages import QUEUED, Stage

from . import holds
from .health import (
    describe_held,
    describe_running,
    describe_stalled_schedules,
    describe_unfit_schedules,
    hung,
    in_order,
    problems,
)
from .views import job_infos, schedule_infos

_SHOWN = 10
_DEBOUNCED: tuple[Stage, ...] = ("delayed", "waiting")
_CATCH_UP = {
    "latest": "the latest will run",
    "skip": "none will run",
    "all": f"up to {CATCH_UP_SLOTS:,} will run",
}


def explain(core: Core, name: str) -> Explanation:
    job = core.catalog.find(name)
    name = job.spec.name
    recent, _ = core.store.search.scan(Selector(job=name), None, _SHOWN)
    return Explanation(
        job=job_infos(core, [name])[0],
        schedules=schedule_infos(core, core.store.schedules.soonest(name, _SHOWN)),
        holds=[*_pauses(core, job), *_lack_of_workers(core, job), *_limits(core, job), *_waits(core, job)],
        recent=core.store.history.describe(recent),
        problems=in_order(problems(core, name)),
    )


def _pauses(core: Core, job: JobRecord) -> Iterator[str]:
    name = job.spec.name
    yield from holds.pauses(core, name, _queues(core, job))
    paused = core.store.schedules.paused(name, _SHOWN)
    for schedule in paused:
        command = f"sched resume {quote(name)} --schedule {quote(schedule.name)}"
        yield f"The schedule {schedule.name or 'in the code'} is paused: `{command}` lets it go on."
    if core.catalog.paused(name, job.spec.queue):
        paused = core.store.schedules.soonest(name, 1)
    if any(each.next_at is not None and each.next_at <= core.clock.wall for each in paused):
        missed = job.spec.missed
        yield f'Slots have passed in the pause. When it ends, {_CATCH_UP[missed]} (missed="{missed}").'


def _lack_of_workers(core: Core, job: JobRecord) -> Iterator[str]:
    if job.cancelled:
        yield "The job was cancelled."
    if not job.code_ids:
        yield holds.NO_CODE
        return
    name = job.spec.name
    for queue in _queues(core, job):
        is_ready = (queue, "ready") in core.store.runs.counts.by_job.get(name, ())
        yield from holds.lack_of_workers(
            core, name, queue, core.lanes.highest_priority(name, queue) if is_ready else None
        )


def _limits(core: Core, job: JobRecord) -> Iterator[str]:
    spec = job.spec
    running = [run for run in core.workers.running() if run.job == spec.name]
    suspects = {run.id for run in hung(core, running)}
    for run in sorted(running, key=lambda run: -run.blocked_slots)[:_SHOWN]:
        yield describe_running(core, run, run.id in suspects)
    yield from holds.crash_loop(core, spec.name)
    for gate in islice(filter(holds.is_limit, core.lanes.gates_holding(spec.name)), _SHOWN):
        [bound] = (each for each in core.limits.bounds(spec.name, gate.key) if each.gate == gate)
        yield from holds.limit(core, bound)


def _waits(core: Core, job: JobRecord) -> Iterator[str]:
    counts = core.store.runs.counts
    if job.spec.name in core.space.blocked:
        yield holds.NO_ROOM
    for describe in (describe_held, describe_unfit_schedules, describe_stalled_schedules):
        if text := describe(core, job.spec.name):
            yield text
    debounced = [*_debounced(core, job.spec.name)]
    yield from (text for _, text in debounced)
    shown = Counter(stage for stage, _ in debounced)
    if delayed := counts.count(job.spec.name, {"delayed"}) - shown["delayed"]:
        causes = "a delay, a retry or debounce" if debounced else "a delay or a retry"
        schedules = core.store.schedules.soonest(job.spec.name, _SHOWN, calls=False)
        if any(each.rule and each.rule.longest_delay for each in schedules):
            causes = f"jitter, {causes}"
        yield f"It has {plural(delayed, 'run')} queued for later, by {causes}."
    if waiting := counts.count(job.spec.name, {"waiting"}) - shown["waiting"]:
        yield f"It has {plural(waiting, 'run')} waiting for other runs to finish."
    yield from _suspended(core, job.spec.name)
    yield from _expiries(core, job.spec.name)


def _suspended(core: Core, job: str) -> Iterator[str]:
    """The oldest are named, as they are the likeliest to be forgotten."""
    if not (count := core.store.runs.counts.count(job, {"suspended"})):
        return
    runs = core.store.history.describe([run.id for run in core.store.runs.page(job, "suspended", 0, _SHOWN)])
    yield from (holds.suspension(core, f"Run {run.id}", run) for run in runs)
    if count > len(runs):
        command = f"sched runs --job {quote(job)} --state queued"
        yield f"It has {plural(count - len(runs), 'more run')} waiting: `{command}` says for what."


def _debounced(core: Core, job: str) -> Iterator[tuple[Stage, str]]:
    """Describe those among the job's oldest queued runs that debouncing holds."""
    store = core.store
    stages: list[Stage] = [stage for stage in _DEBOUNCED if store.runs.counts.count(job, {stage})]
    runs = {run.id: run for stage in stages for run in store.runs.page(job, stage, 0, CHUNK)}
    for key in [key for key in store.unique_keys.of_runs(runs) if key.slack is not None][:_SHOWN]:
        if text := holds.debouncing(core, runs[key.run], key):
            yield runs[key.run].stage, text


def _expiries(core: Core, job: str) -> Iterator[str]:
    if core.transitions.next_expiry < inf:
        ids, _ = core.store.search.scan(Selector(job=job, state="queued"), None, CHUNK)
        runs = core.store.runs.get(ids)
        if expiries := [(run.expires_at, run.id) for run in runs if run.expires_at and not run.attempts]:
            at, run_id = min(expiries)
            yield holds.expiry(core, run_id, at)


def _queues(core: Core, job: JobRecord) -> list[str]:
    counts = core.store.runs.counts.by_job.get(job.spec.name, ())
    parked = core.store.schedules.parked_queues(job.spec.name, _SHOWN)
    return sorted({job.spec.queue, *parked} | {queue for queue, stage in counts if stage in QUEUED})
