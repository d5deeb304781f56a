"""The pruner deletes the history that is past `keep_runs` and `keep_for`, and old idempotency records."""

from collections.abc import Callable, Iterator

from sched_protocol.limits import MIB
from sched_supervisor.core.chunks import fitting
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.stages import PRUNABLE, TRANSITIONS
from sched_supervisor.core.state import State
from sched_supervisor.core.store import FinishedRun, StoreProtocol

IDEMPOTENCY_SECONDS = 300.0
"""A request can be resent for this long without being repeated. Clients give up sooner."""
DELETED_BYTES = 8 * MIB
"""One turn deletes about this much."""
_LONGEST_REST = 30.0


class Pruner:
    def __init__(
        self, state: State, delete: Callable[[list[int]], None], keep_runs: int, keep_for: float
    ) -> None:
        self._store = state.store
        self._catalog = state.catalog
        self._clock = state.clock
        self._delete = delete
        self._keep_runs = keep_runs
        self._keep_for = keep_for
        self._rest = min(max(keep_for / 2, 1.0), _LONGEST_REST)
        self._next_sweep = state.clock.monotonic + self._rest
        self._sweep: Iterator[bool] | None = None

    @property
    def sweeping(self) -> bool:
        return self._sweep is not None

    def step(self) -> None:
        if self._sweep is None and self._clock.monotonic >= self._next_sweep:
            self._sweep = self._chunks()
        if self._sweep is not None and not next(self._sweep, False):
            self._sweep = None
            self._next_sweep = self._clock.monotonic + self._rest

    def _chunks(self) -> Iterator[bool]:
        store = self._store
        counts = store.runs.counts
        # The records age only by the rests between sweeps, so no leap or outage cuts their time short.
        store.idempotency.age(self._rest)
        while store.idempotency.prune(IDEMPOTENCY_SECONDS, self._clock.wall):
            yield True
        while store.dependencies.prune():
            yield True
        if sum(counts.by_stage.values()) > self._keep_runs:
            for job in list(counts.by_job):
                yield from self._prune(job)
        for name in [name for name, job in self._catalog.jobs.items() if not job.code_ids]:
            known = self._catalog.jobs.get(name)  # It may have changed since the last turn.
            if known and not known.code_ids and not counts.count(name, TRANSITIONS):
                if not store.schedules.soonest(name, 1):
                    self._catalog.remove(name)
                yield True

    def _prune(self, job: str) -> Iterator[bool]:
        counts = self._store.runs.counts
        if counts.count(job, PRUNABLE) > self._keep_runs:
            for chunk in oldest_first(self._store, self._clock, job, self._keep_for):
                if (excess := counts.count(job, PRUNABLE) - self._keep_runs) <= 0:
                    return
                finished_by = self._clock.wall - self._keep_for
                expired = [run.id for run in chunk if run.finished_at <= finished_by and not run.is_pinned]
                self._delete(expired[:excess])
                yield True


def oldest_first(
    store: StoreProtocol, clock: Clock, job: str, age: float, after: int = 0
) -> Iterator[list[FinishedRun]]:
    """A job's history in chunks that one turn can delete, until the rest must be younger than `age`."""
    while chunk := store.search.finished(job, after, clock.wall):
        chunk = chunk[: fitting([0 if run.is_pinned else run.size for run in chunk], DELETED_BYTES)]
        yield chunk
        if clock.wall - age < chunk[-1].enqueued_at <= clock.wall:
            return
        after = chunk[-1].id
