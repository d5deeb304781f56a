"""The workers, and the runs that each holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from sched_protocol.pools import WorkerStarted, pool_of
from sched_protocol.records import WorkerState

from .model import Run


@dataclass(eq=False, slots=True)
class Worker:
    id: str
    profile: WorkerStarted | None = None
    """None while it is known only from the ledger: its pool has yet to report."""
    jobs: frozenset[str] | None = None
    """None until it has booted."""
    draining: bool = False
    runs: dict[int, Run] = field(default_factory=dict)
    shared: bool = False
    """Whether its runs execute side by side, or one after another."""
    memory: int = 0
    attempts: int = 0

    @property
    def pool(self) -> str:
        return pool_of(self.id)

    @property
    def on_duty(self) -> bool:
        return self.jobs is not None and not self.draining

    @property
    def busy_since(self) -> float:
        """When the oldest of its runs started."""
        return next(iter(self.runs.values())).started_at

    @property
    def state(self) -> WorkerState:
        if self.draining:
            return "draining"
        if self.jobs is None:
            return "booting"
        return "busy" if self.runs else "idle"

    def serves(self, queue: str) -> bool:
        if self.profile is None:
            return False
        if self.profile.queues is None:
            return queue not in self.profile.excluded
        return queue in self.profile.queues

    def holds(self, run_id: int, attempt: int) -> bool:
        """Whether it has that very attempt. A report on any other is stale."""
        run = self.runs.get(run_id)
        return run is not None and run.attempts == attempt

    def release(self, run_id: int, attempt: int) -> Run | None:
        return self.runs.pop(run_id) if self.holds(run_id, attempt) else None


class Roster:
    def __init__(self, running: list[tuple[str, Run]]) -> None:
        self.workers: dict[str, Worker] = {}
        self.repertoires: list[frozenset[str]] = []
        """The distinct sets of jobs that workers have. Workers with equal sets share one object."""
        for worker_id, run in running:
            self.enlist(worker_id).runs[run.id] = run

    def enlist(self, worker_id: str) -> Worker:
        return self.workers.setdefault(worker_id, Worker(worker_id))

    def set_jobs(self, worker: Worker, jobs: frozenset[str]) -> bool:
        """Returns whether the repertoires changed."""
        worker.jobs = next((known for known in self.repertoires if known == jobs), None)
        if worker.jobs is not None:
            return False
        worker.jobs = jobs
        self.repertoires = list(dict.fromkeys(w.jobs for w in self.workers.values() if w.jobs is not None))
        return True

    def holder(self, run_id: int) -> Worker | None:
        return next((worker for worker in self.workers.values() if run_id in worker.runs), None)

    def running(self) -> Iterator[Run]:
        for worker in self.workers.values():
            yield from worker.runs.values()

    def of_pool(self, pool: str) -> list[Worker]:
        return [worker for worker in self.workers.values() if worker.pool == pool]

    def able(self, job: str, queue: str) -> list[Worker]:
        return [w for w in self.workers.values() if w.on_duty and job in (w.jobs or ()) and w.serves(queue)]
