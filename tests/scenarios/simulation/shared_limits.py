"""A limit that jobs share holds back no run without cause, and keeps them all to its rate.

The observer checks its concurrency, as each attempt starts.
"""

from sched_supervisor.core.core import Core

from .broken import require
from .disk import Disk
from .jobs import ENQUEUED, GATEWAY
from .observer import Observer

_JOBS = [job for job, spec in ENQUEUED.items() if spec.limits]


def check_turn(disk: Disk, observer: Observer, core: Core) -> None:
    rows = disk.read(
        "SELECT id, attempts, stage, job, queue, limit_key, started_at FROM runs"
        " WHERE stage IN ('ready', 'running') AND job IN ?",
        _JOBS,
    )
    taken = set()
    for run, attempt, stage, job, _, key, started_at in rows:
        if stage == "running" and started_at == core.clock.wall:
            observer.dispatched_at[run, attempt] = observer.world.monotonic
        if stage == "running" and GATEWAY in ENQUEUED[job].limits:
            taken.add(key)
    if core.transitions.next_expiry <= core.clock.wall:
        return
    for run, _, stage, job, queue, key, _ in rows:
        if stage != "ready" or ENQUEUED[job].limits != (GATEWAY,):
            continue
        if key in taken:
            observer.world.record("held by a shared limit", run)
        elif not (core.catalog.paused(job, queue) or job in core.limits.crash_loops.held):
            is_idle = any(worker.state == "idle" for worker in core.workers.able(job, queue))
            require(not is_idle, f"run {run} waits though its shared limit has room")


def check_end(observer: Observer) -> None:
    for (limit, _), times in observer.rated_starts.items():
        times.sort()
        for first, last in zip(times, times[limit.rate.count :], strict=False):
            is_kept = observer.world.has_lasted(limit.rate.period, first, last)
            require(is_kept, f"the shared rate of {limit.name} was passed at {last:.4f}")
