"""These checks judge each schedule, and each job's enqueued runs: since when, how many in a row, and why."""

from collections.abc import Collection, Iterator
from heapq import nlargest
from itertools import islice
from typing import NamedTuple

from sched_protocol.durations import MINUTE
from sched_protocol.limits import PROBLEMS, SCHEDULE_PROBLEMS
from sched_protocol.records import Problem, to_datetime
from sched_protocol.text import plural
from sched_supervisor.core.core import Core
from sched_supervisor.core.model import RunRecord, Streak
from sched_supervisor.core.state.streaks import NO_RUN

from . import holds

_STARVED_SLOTS = 3
_STARVED_SECONDS = 30.0
"""A schedule is starved once it has lost so many slots in so long, or any slot for as long as is late."""
_LATE_SECONDS = 5 * MINUTE
_LATE_LANES = 100


class _Named(NamedTuple):
    streak: Streak
    others: int
    """This many more of its job and kind go unnamed."""


def is_failing(core: Core, job: str) -> bool:
    return _is_in_use(core, job) and bool(core.streaks.of(job, "failing"))


def problems(core: Core, job: str | None) -> Iterator[Problem]:
    """Of one job, or of all."""
    jobs = [name for name in (core.streaks.by_job if job is None else [job]) if _is_in_use(core, name)]
    named = nlargest(
        PROBLEMS, _named(core, jobs), lambda each: (each.streak.kind == "starved", each.streak.since)
    )
    lanes = (rank for lane, rank in core.lanes.slots_in_line() if job in (None, lane.job))
    first_runs = [run for _, run in islice(lanes, _LATE_LANES)]
    ids = {*first_runs, *(each.streak.run for each in named if each.streak.kind == "starved")}
    waiting = {run.id: run for run in core.store.runs.get(ids) if run.stage == "ready"}
    for streak, others in named:
        if streak.kind != "starved":
            yield _of_streak(core, streak, others, streak.cause)
        elif (run := waiting.get(streak.run)) and _is_starved(core, streak, core.catalog.unpaused_since(run)):
            del waiting[run.id]
            yield _of_streak(core, streak, others, " ".join(holds.of_queued(core, run)))
    yield from _late(core, waiting)


def _is_in_use(core: Core, name: str) -> bool:
    """Nothing would end the streaks of a job that has left the code."""
    job = core.catalog.jobs.get(name)
    return job is not None and bool(job.code_ids) and not job.cancelled


def _named(core: Core, jobs: Collection[str]) -> Iterator[_Named]:
    busy = {NO_RUN, *(run.id for run in core.workers.running())}
    for job in jobs:
        for kind, streaks in core.streaks.by_job.get(job, {}).items():
            if kind == "starved":
                found = [
                    each for each in streaks.values() if each.run not in busy and _is_starved(core, each)
                ]
                count = len(found)
            else:
                if enqueued := streaks.get(None):
                    yield _Named(enqueued, 0)
                newest = islice(reversed(streaks.values()), SCHEDULE_PROBLEMS + 1)
                found = [each for each in newest if each is not enqueued]
                count = len(streaks) - bool(enqueued)
            for place, streak in enumerate(found[:SCHEDULE_PROBLEMS], 1):
                yield _Named(streak, count - place if place == SCHEDULE_PROBLEMS else 0)


def _is_starved(core: Core, streak: Streak, unpaused_since: float = 0.0) -> bool:
    return core.clock.wall - max(streak.since, unpaused_since) >= (
        _STARVED_SECONDS if streak.count >= _STARVED_SLOTS else _LATE_SECONDS
    )


def _of_streak(core: Core, streak: Streak, others: int, cause: str | None) -> Problem:
    job, kind, schedule = streak.key
    ago = _ago(core, streak.since)
    slots = plural(streak.count, "slot")
    if kind == "starved":
        what = f"has lost {slots} in the last {ago}, as run {streak.run} cannot start. {cause}"
    elif kind == "missed":
        what = f"has missed {slots}, the first {ago} ago. Run {streak.run}: {cause}."
    else:
        times = "failed" if streak.count == 1 else f"has failed {streak.count:,} times in a row, the first"
        what = f"{times} {ago} ago. Run {streak.run}: {cause}"
    text = f"{_subject(job, schedule)} {what}".rstrip()
    if others:
        text += f"\nThe same holds for {plural(others, 'more schedule')} of {job}."
    return Problem(kind, job, text, job, schedule, to_datetime(streak.since), streak.count, streak.run, cause)


def _late(core: Core, ready: dict[int, RunRecord]) -> Iterator[Problem]:
    """A run that makes up a slot is due long before it is queued, and has not waited for all that time."""
    latest = core.clock.wall - _LATE_SECONDS
    for info in core.store.history.describe([run.id for run in ready.values() if run.due_at <= latest]):
        run = ready[info.id]
        since = max(run.due_at, info.enqueued_at.timestamp(), core.catalog.unpaused_since(run))
        # With no worker for it at all, it is reported as that.
        if since <= latest and core.workers.able(run.job, run.queue):
            cause = " ".join(holds.of_queued(core, run))
            what = f"is late: run {run.id} has waited for {_ago(core, since)}. {cause}"
            text = f"{_subject(run.job, run.schedule)} {what}".rstrip()
            yield Problem(
                "late", run.job, text, run.job, run.schedule, to_datetime(since), None, run.id, cause
            )


def _subject(job: str, schedule: str | None) -> str:
    return f"The schedule {schedule} of {job}" if schedule else job


def _ago(core: Core, since: float) -> str:
    seconds = max(core.clock.wall - since, 1)
    return holds.rounded(round(seconds) if seconds < _LATE_SECONDS else round(seconds / MINUTE) * MINUTE)
