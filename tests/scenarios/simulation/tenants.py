"""These invariants hold debouncing, expiries and a stored schedule's options and pause to their promises."""

from sched_supervisor.engine import TurnResult

from .broken import require
from .disk import Disk
from .jobs import DEBOUNCED, LONGEST_QUIET, QUIET, TENANT, TENANT_OPTIONS
from .observer import Observer

_ROUNDING = 1e-3


def check_turn(disk: Disk, observer: Observer, result: TurnResult, wait: float) -> None:
    _check_expiries(disk, observer, result, wait)
    _check_new_slots(disk, observer, result)
    overdue = disk.read(
        "SELECT id FROM runs WHERE stage = 'delayed' AND job = ? AND attempts = 0"
        " AND due_at > enqueued_at + ? AND id NOT IN (SELECT run FROM dependencies)",
        DEBOUNCED,
        LONGEST_QUIET + _ROUNDING,
    )
    for (run,) in overdue:
        require(observer.runs[run].retries, f"run {run} is put off past its longest wait")


def check_end(disk: Disk, observer: Observer) -> None:
    for run, stage, last in disk.read("SELECT id, stage, call FROM runs WHERE job = ?", DEBOUNCED):
        seen = observer.runs[run]
        calls = [call for call in observer.debounced.values() if call.run == run]
        require(calls, f"no debounced call was answered with run {run}")
        is_stale = any(call.made_at > observer.debounced[last].answered_at for call in calls)
        require(not is_stale, f"run {run} does not have the arguments of its last call")
        require(
            stage != "succeeded" or seen.last_call == last, f"run {run} never ran with its last arguments"
        )
        if seen.first_start and not seen.retries:
            at, arguments = seen.first_start
            is_quiet = observer.world.has_lasted(QUIET, observer.debounced[arguments].made_at, at)
            is_late = observer.world.has_lasted(LONGEST_QUIET, min(call.made_at for call in calls), at)
            require(is_quiet or is_late, f"run {run} started in its quiet period")


def _check_expiries(disk: Disk, observer: Observer, result: TurnResult, wait: float) -> None:
    now = observer.world.wall
    for change in result.changes:
        for run in change.runs if change.reason == "expired" else ():
            observer.world.record("expired", run.id)
            has_come = observer.expiries[run.call]() if run.call in observer.expiries else run.job == TENANT
            require(has_come, f"run {run.id} expired before its time")
            seen = observer.runs[run.id]  # The news of its start may have been lost with its pool.
            require(seen.may_repeat or not seen.endings, f"run {run.id} expired after it had started")
    rows = disk.read(
        "SELECT id, attempts, started_at, expires_at FROM runs WHERE finished_at IS NULL AND expires_at > 0"
    )
    for run, attempts, started_at, expires_at in rows:
        if not attempts:
            is_heeded = not wait or now + wait <= expires_at + _ROUNDING
            require(is_heeded, f"the engine sleeps past the expiry of run {run}")
        elif attempts == 1 and started_at == now:
            require(now < expires_at, f"run {run} was dispatched after its expiry")


def _check_new_slots(disk: Disk, observer: Observer, result: TurnResult) -> None:
    queued = [run.id for change in result.changes if change.milestone == "queued" for run in change.runs]
    rows = disk.read(
        "SELECT id, -sort_priority, limit_key, round(expires_at - scheduled_for, 3) FROM runs"
        " WHERE id IN ? AND job = ? AND enqueued_at = ?",
        queued,
        TENANT,
        observer.world.wall,
    )
    for run, *options in rows:
        require(not observer.is_tenant_paused, f"run {run} came of a schedule that is paused")
        asked = [TENANT_OPTIONS.priority, TENANT_OPTIONS.limit_key, TENANT_OPTIONS.expires]
        require(options == asked, f"run {run} lacks the options of its schedule")
