"""The promises are checked as invariants, which compare the store with what the observer saw.

The observer itself checks, as each attempt starts, that no run is in two places or is repeated without cause.
"""

from collections import Counter
from math import floor

from sched_supervisor.core.core import Core
from sched_supervisor.core.counts import ROW_BYTES
from sched_supervisor.core.stages import PRUNABLE
from sched_supervisor.engine import TurnResult
from sched_supervisor.store.schema import HISTORY_SIZE

from .broken import Broken, require
from .disk import Disk
from .jobs import ADDED, CALENDAR, CHANGED, CRON_SECONDS, ENQUEUED, INTERVAL
from .observer import Observer

__all__ = ["Broken", "check_acknowledged", "check_end", "check_turn", "outstanding"]

_STOPPED = ("dead", "cancelled", "abandoned")
_DEATHS = "('crashed', 'suspected', 'interrupted')"


def check_turn(disk: Disk, observer: Observer, core: Core, result: TurnResult, wait: float) -> None:
    for change in result.changes:
        if change.milestone == "succeeded":
            for run in change.runs:
                require(observer.runs[run.id].endings["succeeded"], f"run {run.id} is said to have succeeded")
        elif change.milestone == "retrying":
            _check_requeued_at_once(disk, change.runs[0].id)
    rows = disk.read(
        "SELECT id, stage, job, queue, worker, waits, due_at FROM runs WHERE finished_at IS NULL"
    )
    running = {run: worker for run, stage, _, _, worker, *_ in rows if stage == "running"}
    held = {run: worker.id for worker in core.workers.by_id.values() for run in worker.runs}
    require(running == held, f"the store has {running} running, and the core has {held}")
    if core.transitions.next_expiry > core.clock.wall:  # An expired run holds up its lane for one turn.
        _check_no_idle_worker(core, rows)
    for run, stage, *_, due_at in rows:
        if stage == "delayed":
            require(core.clock.wall + wait <= due_at + 1e-3, f"the engine sleeps past the time of run {run}")


def check_acknowledged(disk: Disk, observer: Observer) -> None:
    calls = dict(disk.read("SELECT id, call FROM runs WHERE job IN ?", [*ENQUEUED]))
    for run, call in observer.acknowledged.items():
        require(
            observer.subject(calls.get(run)) == observer.subject(call),
            f"run {run} was acknowledged, then lost",
        )
    require(len(set(calls.values())) == len(calls), "one request was enqueued twice")


def outstanding(disk: Disk, core: Core) -> list[int]:
    """The enqueued runs that could still finish. Those that wait for the second release are kept."""
    rows = disk.read(
        "SELECT id, job, stage FROM runs WHERE schedule IS NULL"
        " AND stage IN ('waiting', 'delayed', 'ready', 'held', 'suspended', 'running') ORDER BY id"
    )
    stuck = set() if core.workers.able(ADDED, "default") else {run for run, job, _ in rows if job == ADDED}
    if any(ADDED not in worker.jobs for worker in core.workers.able(CHANGED, "default")):
        stuck |= {run for run, _, stage in rows if stage == "held"}
    for run, parent in disk.read("SELECT run, parent FROM dependencies ORDER BY run"):
        if parent in stuck and any(row[0] == run for row in rows):
            stuck.add(run)
    return [run for run, *_ in rows if run not in stuck]


def check_end(disk: Disk, observer: Observer, core: Core) -> None:
    check_acknowledged(disk, observer)
    _check_statuses(disk, observer)
    _check_slots(disk, core.clock.wall)
    counted = Counter(dict(disk.read("SELECT stage, count(*) FROM runs GROUP BY stage")))
    require(counted == Counter(core.store.runs.counts.by_stage), "the run counts differ from the runs")
    ((size,),) = disk.read(f"SELECT total({HISTORY_SIZE} + {ROW_BYTES}) FROM runs WHERE stage IN ?", PRUNABLE)
    require(size == core.store.runs.counts.history_bytes, "the history's bytes differ from its runs'")


def _check_requeued_at_once(disk: Disk, run: int) -> None:
    waits = disk.read(
        "SELECT 1 FROM runs JOIN attempts ON run = id WHERE id = ? AND stage = 'delayed' AND NOT forgiven"
        f" GROUP BY ending HAVING ending IN {_DEATHS} AND count(*) = 1"
        " AND max(number) = max(runs.attempts - waits)",
        run,
    )
    require(not waits, f"run {run} has to wait after its worker's first death")


def _check_no_idle_worker(core: Core, rows: list[tuple]) -> None:
    """A workflow that has waited takes none of its job's concurrency, and needs none."""
    running = Counter(job for _, stage, job, _, _, waits, _ in rows if stage == "running" and not waits)
    ready = {(job, queue, waits > 0) for _, stage, job, queue, _, waits, _ in rows if stage == "ready"}
    for job, queue, has_waited in sorted(ready):
        spec = core.catalog.spec(job)
        is_rated = spec.rate or job in core.limits.crash_loops.held or job in core.space.held
        if spec.limits:  # `shared_limits` judges those.
            continue
        is_full = running[job] == spec.concurrency and not has_waited
        if not (is_rated or is_full or core.catalog.paused(job, queue)):
            idle = [worker.id for worker in core.workers.able(job, queue) if worker.state == "idle"]
            require(not idle, f"a run of {job} waits while {idle} is idle")


def _check_statuses(disk: Disk, observer: Observer) -> None:
    rows = disk.read("SELECT id, job, stage, attempts, call, reason FROM runs WHERE job IN ?", [*ENQUEUED])
    stages = {run: stage for run, _, stage, *_ in rows}
    interrupted = Counter(
        run for (run,) in disk.read("SELECT run FROM attempts WHERE ending = 'interrupted'")
    )
    for run, job, stage, attempts, call, reason in rows:
        seen = observer.runs[run]
        spec = ENQUEUED[job]
        require(
            attempts <= seen.starts + interrupted[run],
            f"run {run} was charged an attempt that never started",
        )
        if stage == "dead":
            tried = (
                spec.retry.attempts <= seen.endings["raised"] + seen.timeouts
                or spec.max_crashes <= seen.endings["crashed"]
            )
            died = spec.on_crash == "fail" and (interrupted[run] or seen.endings["crashed"])
            require(tried or died, f"run {run} failed without cause")
        elif stage in ("cancelled", "abandoned") and reason != "expired":  # `tenants` judges those.
            orphan = any(stages[parent] in _STOPPED for parent in observer.parents[call])
            require(seen.cancelled or orphan, f"run {run} was cancelled without cause")
        if seen.starts:
            early = any(stages[parent] != "succeeded" for parent in observer.parents[call])
            require(not early, f"run {run} started though a parent had not succeeded")


def _check_slots(disk: Disk, now: float) -> None:
    schedules = disk.read("SELECT job, anchor, next_at FROM schedules WHERE job <> ?", CALENDAR)
    require(len(schedules) == 3, "a schedule was lost")
    for job, anchor, next_at in schedules:
        rows = disk.read(
            "SELECT stage, coalesce(slots, 1), error, scheduled_for FROM runs WHERE job = ?", job
        )
        if job != "cron":
            due = round((next_at - anchor) / INTERVAL) - 1
            require(now < next_at <= now + 2 * INTERVAL, "the interval schedule has fallen silent")
        else:
            # A clock that is set back may give a new schedule slots from before its anchor.
            first = min([floor(anchor / CRON_SECONDS + 1) * CRON_SECONDS, next_at, *(row[3] for row in rows)])
            due = round((next_at - first) / CRON_SECONDS)
            require(now < next_at, "the cron schedule has fallen silent")
        told = sum(slots for _, slots, *_ in rows)
        require(told == due, f"{job} has had {due} slots, and the history tells of {told}")
        require(all(error for stage, _, error, _ in rows if stage == "skipped"), "a skip has no reason")
