"""These sentences say what keeps runs from starting. They serve a job, a single run and the health checks."""

from collections.abc import Iterable, Iterator
from heapq import nsmallest
from operator import attrgetter
from shlex import quote

from sched_protocol.durations import format_duration
from sched_protocol.records import RunInfo
from sched_supervisor.core.core import Core
from sched_supervisor.core.model import Gate, RunRecord, Scope, UniqueKey
from sched_supervisor.core.state.catalog import EVERYTHING
from sched_supervisor.core.state.limits import Bound
from sched_supervisor.formatting import duration

NO_CODE = "No worker has this job: it is not in the code they booted. Its runs are kept until one has."
NO_ROOM = "The store's disk has no room for its results."
_PARENTS = 10
_LONG_RUNS = 2


def pauses(core: Core, job: str, queues: Iterable[str]) -> Iterator[str]:
    if EVERYTHING in core.catalog.pauses:
        yield "Everything is paused: `sched resume` lets it go on."
    if Scope("job", job) in core.catalog.pauses:
        yield f"The job is paused: `sched resume {quote(job)}` lets it go on."
    for queue in queues:
        if Scope("queue", queue) in core.catalog.pauses:
            yield f"Queue {queue} is paused: `sched resume --queue {quote(queue)}` lets it go on."


def lack_of_workers(core: Core, job: str, queue: str, priority: int | None) -> Iterator[str]:
    """`priority` is the highest of the runs in question, or None if none of them is ready."""
    able = core.workers.able(job, queue)
    if not able:
        yield f"No worker has this job and serves queue {queue}."
    elif priority is not None and all(worker.state == "busy" for worker in able):
        yield f"Every worker that could take it from queue {queue} is busy."
        if all(core.lanes.is_outranked(priority, kind) for kind in {each.kind for each in able if each.kind}):
            yield f"In queue {queue} it waits behind runs of a higher priority, which go first."
        running = (run for worker in able for run in worker.runs.values() if not run.in_line)
        for run in nsmallest(_LONG_RUNS, running, attrgetter("started_at")):
            if run.job != job and (elapsed := core.clock.wall - run.started_at) >= 1:
                yield f"Run {run.id} of {run.job} has held a worker for {rounded(round(elapsed))}."


def limit(core: Core, bound: Bound) -> Iterator[str]:
    gate = bound.gate
    scope = f" for key {gate.key}" if gate.key else ""
    shared = None if gate.kind == "job" else f"The limit {gate.name}, which it shares,"
    room = core.limits.room(bound)
    if room <= 0:
        subject = shared or "It"
        if bound.rate is None or (bound.concurrency and core.limits.running[gate] >= bound.concurrency):
            yield f"{subject} is at its concurrency limit of {bound.concurrency}{scope}."
        else:
            rate = f"{bound.rate.count} in {format_duration(bound.rate.period)}"
            yield f"{subject} is at its rate limit of {rate}{scope}."
    elif room == 1 and (claimant := core.lanes.claims.by_gate.get(gate)):
        subject = shared or "Its own limit"
        whom = f"a run of {claimant.lane.job} in queue {claimant.lane.queue}"
        yield f"{subject} keeps its last place{scope} for {whom}, which has waited longest."


def is_limit(gate: Gate) -> bool:
    return gate.kind in ("job", "limit")


def crash_loop(core: Core, job: str) -> Iterator[str]:
    if job in core.limits.crash_loops.held:
        pause = format_duration(round(core.limits.crash_loops.rate.period, 2))
        yield (
            f"Its runs keep killing their workers, so only one starts every {pause},"
            " until a worker outlives one or the code is reloaded."
        )


def debouncing(core: Core, run: RunRecord, key: UniqueKey) -> str | None:
    subject = f"Run {run.id} (key {key.name})"
    if key.slack is None:
        return None
    if run.stage == "waiting":
        awaited = core.store.dependencies.awaited(run.id, _PARENTS)
        if earlier := next((parent for parent, any_end in awaited.items() if any_end), None):
            return f"{subject} waits for run {earlier}, which has the same key, to finish."
    elif not (run.attempts and core.store.history.count_endings([run.id])):
        left = run.due_at - core.clock.wall
        times = f"in {rounded(left)} if no more enqueues come, and in {rounded(left + key.slack)}"
        return f"{subject} is debounced: it is due {times} at the latest."
    return None


def suspension(core: Core, subject: str, run: RunInfo) -> str:
    left = run.wakes_at.timestamp() - core.clock.wall if run.wakes_at else None
    limit = "" if left is None else f", and goes on in {rounded(round(left))} at the latest"
    return f"{subject} waits for {run.waits_for}{limit}."


def expiry(core: Core, run: int, at: float) -> str:
    return f"Run {run} is cancelled unless it starts within {rounded(at - core.clock.wall)}."


def of_queued(core: Core, run: RunRecord) -> Iterator[str]:
    """What holds this run now if it is ready, or would once it were. It takes no read of the store."""
    is_ready = run.stage == "ready"
    causes = [*pauses(core, run.job, [run.queue])]
    if not ((job := core.catalog.get(run.job)) and job.code_ids):
        yield from (*causes, NO_CODE)
        return
    if is_ready and not causes:
        causes += _limits_of(core, run)
    yield from causes
    yield from lack_of_workers(core, run.job, run.queue, run.priority if is_ready and not causes else None)


def _limits_of(core: Core, run: RunRecord) -> Iterator[str]:
    yield from crash_loop(core, run.job)
    for bound in core.limits.bounds(run.job, run.limit_key, run.waits > 0):
        if is_limit(bound.gate):
            yield from limit(core, bound)
    if run.job in core.space.blocked:
        yield NO_ROOM


def rounded(seconds: float) -> str:
    return duration(round(seconds, 1))
