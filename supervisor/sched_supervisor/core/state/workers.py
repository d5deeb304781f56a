"""The worker registry knows the workers of all pools, and the runs that each holds."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

from sched_protocol.jobs import Sharing
from sched_protocol.limits import MIB
from sched_protocol.pool.messages import WorkerStarted, pool_of
from sched_protocol.records import WorkerState
from sched_protocol.values import NO_ARGUMENTS
from sched_supervisor.core.model import RunRecord

WINDOW_RUNS = 1024
WINDOW_BYTES = 4 * MIB
CONFIRMATION_SECONDS = 0.5
"""A worker that has not confirmed by then is taken to be blocked."""


@dataclass(eq=False, slots=True)
class WorkerKind:
    """Workers of one kind can take the same runs."""

    jobs: frozenset[str]
    queues: frozenset[str] | None
    """None means all but the excluded ones."""
    excluded: frozenset[str]

    def takes(self, job: str, queue: str) -> bool:
        return job in self.jobs and _serves(self.queues, self.excluded, queue)


@dataclass(slots=True)
class Window:
    """A window bounds what a worker has been sent and has not taken up yet.

    The command that uses it up asks the pool to confirm, and the confirmation brings a new window.
    """

    runs: int = WINDOW_RUNS
    size: int = WINDOW_BYTES
    """This many bytes of arguments are left. The last run may pass it."""
    timeout: float = CONFIRMATION_SECONDS
    expected_by: float = -inf
    """When the confirmation is overdue, on the monotonic clock."""

    @property
    def is_open(self) -> bool:
        return self.runs > 0 and self.size > 0

    def opens_soon(self, now: float) -> bool:
        return self.is_open or now < self.expected_by

    def use(self, runs: int, size: int, now: float) -> None:
        self.expected_by = now + self.timeout
        self.runs -= runs
        self.size -= size

    @classmethod
    def after_snapshot(cls, unconfirmed: bool) -> "Window":
        """How much the worker has yet to take up is unknown, so the next command asks to confirm."""
        return cls(runs=0 if unconfirmed else 1, timeout=0.0)


@dataclass(eq=False, slots=True)
class WorkerRecord:
    id: str
    pool: str
    profile: WorkerStarted | None = None
    """None while it is known only from the store: its pool has yet to report."""
    kind: WorkerKind | None = None
    """None until it has booted."""
    is_traced: bool = False
    draining: bool = False
    is_blocked: bool = False
    """It has not begun what it was last sent, and gets nothing more for now."""
    runs: dict[int, RunRecord] = field(default_factory=dict)
    """Changed only by `hold` and `release`."""
    shared: bool = False
    """Whether its runs execute side by side, or one after another."""
    window: Window = field(default_factory=Window)
    memory: int = 0
    attempts: int = 0
    booting_since: float = 0.0
    """It is on the monotonic clock."""
    charge_last_run: Callable[[float], None] | None = None
    """This charges so many more seconds for the run that it ended last."""
    seconds_per_run: float = 0.0
    """This clock advances by the part of the worker's time that each of its runs gets."""
    _divided_until: float = 0.0
    _job_counts: Counter[str] | None = None

    @property
    def jobs(self) -> frozenset[str] | None:
        return self.kind.jobs if self.kind else None

    @property
    def is_serving(self) -> bool:
        return self.kind is not None and not self.draining

    @property
    def takes_runs(self) -> bool:
        return self.is_serving and not self.is_blocked

    @property
    def generation(self) -> tuple[str, int | None]:
        """Workers with the same one have loaded the same code."""
        return self.pool, self.profile.generation if self.profile else None

    @property
    def oldest_run(self) -> RunRecord:
        return next(iter(self.runs.values()))

    @property
    def state(self) -> WorkerState:
        if self.draining:
            return "draining"
        if self.jobs is None:
            return "booting"
        return "busy" if self.runs or self.is_blocked else "idle"

    def serves(self, queue: str) -> bool:
        return self.profile is not None and _serves(self.profile.queues, self.profile.excluded, queue)

    def places(self, sharing: Sharing) -> int:
        """How many such runs it executes side by side; 0 if each needs it empty."""
        if self.profile is None or sharing == "alone":
            return 0
        places = self.profile.async_limit if sharing == "async" else self.profile.threads
        return places if places > 1 else 0

    def holds(self, run_id: int, attempt: int) -> bool:
        """Whether it has that very attempt. A report on any other is stale."""
        run = self.runs.get(run_id)
        return run is not None and run.attempts == attempt

    def divide_time(self, now: float) -> None:
        """Bring `seconds_per_run` up to date, as must be done before the number of its runs changes."""
        if self.runs:
            self.seconds_per_run += (now - self._divided_until) / len(self.runs)
        self._divided_until = now

    def hold(self, runs: Sequence[RunRecord]) -> None:
        for run in runs:
            self.runs[run.id] = run
            if self._job_counts:
                adjust(self._job_counts, run.job, 1)

    def release(self, run_id: int, attempt: int) -> RunRecord | None:
        if not self.holds(run_id, attempt):
            return None
        run = self.runs.pop(run_id)
        if self._job_counts:
            adjust(self._job_counts, run.job, -1)
        return run

    def job_counts(self) -> Counter[str]:
        """How many runs of each job it holds. Batches never need this, so it is counted on demand."""
        self._job_counts = self._job_counts or Counter(run.job for run in self.runs.values())
        return self._job_counts


class WorkerRegistry:
    def __init__(self, running: list[tuple[str, RunRecord]]) -> None:
        self.by_id: dict[str, WorkerRecord] = {}
        self.kinds: list[WorkerKind] = []
        for worker_id, run in running:
            run.has_arguments = run.call != NO_ARGUMENTS
            run.call = None  # Its worker has the arguments.
            self.get_or_add(worker_id).hold([run])

    def get_or_add(self, worker_id: str) -> WorkerRecord:
        if worker_id not in self.by_id:
            self.by_id[worker_id] = WorkerRecord(worker_id, pool_of(worker_id))
        return self.by_id[worker_id]

    def set_jobs(self, worker: WorkerRecord, jobs: frozenset[str]) -> bool:
        """Returns whether the kinds changed."""
        queues, excluded = (worker.profile.queues, worker.profile.excluded) if worker.profile else ([], [])
        traits = jobs, None if queues is None else frozenset(queues), frozenset(excluded)
        worker.kind = next((k for k in self.kinds if (k.jobs, k.queues, k.excluded) == traits), None)
        if worker.kind:
            return False
        worker.kind = WorkerKind(*traits)
        in_use = {each.jobs for each in self.by_id.values()}
        self.kinds = [*(kind for kind in self.kinds if kind.jobs in in_use), worker.kind]
        return True

    def holder(self, run_id: int) -> WorkerRecord | None:
        return next((worker for worker in self.by_id.values() if run_id in worker.runs), None)

    def running(self) -> Iterator[RunRecord]:
        for worker in self.by_id.values():
            yield from worker.runs.values()

    def count_by_pool(self) -> dict[str, int]:
        """How many runs are running in each pool."""
        counts: dict[str, int] = {}
        for worker in self.by_id.values():
            counts[worker.pool] = counts.get(worker.pool, 0) + len(worker.runs)
        return counts

    def rename(self, old: str, new: str) -> None:
        for run in self.running():
            if run.job == old:
                run.job = new
        for worker in self.by_id.values():
            worker._job_counts = None

    def of_pool(self, pool: str) -> list[WorkerRecord]:
        return [worker for worker in self.by_id.values() if worker.pool == pool]

    def is_outdated(self, worker: WorkerRecord) -> bool:
        """Whether a reload has begun since it started."""
        own = worker.generation[1] or 0
        return any((other.generation[1] or 0) > own for other in self.of_pool(worker.pool))

    def able(self, job: str, queue: str) -> list[WorkerRecord]:
        return [w for w in self.by_id.values() if w.is_serving and job in (w.jobs or ()) and w.serves(queue)]


def adjust(counts: Counter[Any], key: Hashable, change: int) -> None:
    counts[key] += change
    if not counts[key]:
        del counts[key]


def _serves(queues: Container[str] | None, excluded: Container[str], queue: str) -> bool:
    return queue not in excluded if queues is None else queue in queues
