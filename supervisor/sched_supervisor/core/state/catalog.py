"""The catalog knows every job, and what is paused."""

from collections.abc import Iterable
from math import inf

from sched_protocol.errors import UnknownJob
from sched_protocol.jobs import JobSpec, Sharing, check_call
from sched_protocol.records import RunState
from sched_protocol.requests import Declared, Origin
from sched_protocol.text import suggestion
from sched_supervisor.core.model import JobRecord, RunRecord, Scope
from sched_supervisor.core.store import JobStore

EVERYTHING = Scope("all", "")


class Catalog:
    def __init__(self, store: JobStore) -> None:
        self._job_store = store
        self.jobs = {job.spec.name: job for job in store.all()}
        self.pauses = store.pauses()
        self.resumed_at: dict[Scope | tuple[str, str, str], float] = {}
        """This says when each pause last ended, so that health does not count the time before that."""
        self._unsaved: dict[str, JobRecord] = {}
        self._aliases: dict[str, str] = {}
        self._sharings: dict[frozenset[str], set[Sharing]] = {}
        self._learn_aliases(self.jobs.values())

    def spec(self, name: str) -> JobSpec:
        job = self.jobs.get(name)
        return job.spec if job else JobSpec(name)

    def is_workflow(self, run: RunRecord) -> bool:
        return run.is_workflow or self.spec(run.job).is_workflow

    def sharings(self, jobs: frozenset[str]) -> set[Sharing]:
        """The ways in which these jobs occupy a worker. It is remembered, as there may be very many jobs."""
        if jobs not in self._sharings:
            self._sharings[jobs] = {self.spec(job).sharing for job in jobs}
        return self._sharings[jobs]

    def get(self, name: str) -> JobRecord | None:
        return self.jobs.get(name) or self.jobs.get(self._aliases.get(name, ""))

    def find(self, name: str) -> JobRecord:
        if job := self.get(name):
            return job
        raise UnknownJob(f"There is no job named {name}.{suggestion(name, self.jobs)}")

    def accept(self, name: str, origin: Origin) -> JobRecord:
        """The job that a client has work for.

        A client with the job's code may be deployed before the workers are, so its job is taken on trust.
        """
        if isinstance(origin, Declared):
            job = self.get(name) or self.put(JobSpec(name, queue=origin.queue, priority=origin.priority))
        else:
            job = self.find(name)
            for shape in origin:
                check_call(name, job.spec.parameters, shape)
        if job.cancelled:
            job.cancelled = False
            self.touch(job)
        return job

    def put(self, spec: JobSpec) -> JobRecord:
        job = self.jobs.setdefault(spec.name, JobRecord(spec))
        job.spec = spec
        self._sharings.clear()
        self._learn_aliases([job])
        self.touch(job)
        return job

    def remove(self, name: str) -> None:
        del self.jobs[name]
        self._unsaved.pop(name, None)
        self._job_store.remove(name)

    def note_finish(self, name: str, state: RunState, now: float) -> None:
        if (job := self.jobs.get(name)) is None:
            return
        # A busy job is saved once a second rather than with every batch.
        if state != job.last_state or (state == "succeeded" and int(now) != int(job.last_success_at or 0)):
            self.touch(job)
        job.last_state = state
        if state == "succeeded":
            job.last_success_at = now

    def touch(self, job: JobRecord) -> None:
        self._unsaved[job.spec.name] = job

    def save(self) -> None:
        if self._unsaved:
            self._job_store.save(self._unsaved.values())
            self._unsaved.clear()

    def set_paused(self, scope: Scope, paused: bool) -> None:
        self._job_store.set_paused(scope, paused)
        if paused:
            self.pauses.add(scope)
        else:
            self.pauses.discard(scope)

    def paused(self, job: str, queue: str) -> bool:
        pauses = self.pauses
        return bool(pauses) and not pauses.isdisjoint((EVERYTHING, Scope("job", job), Scope("queue", queue)))

    def unpaused_since(self, run: RunRecord) -> float:
        """When the last pause of its job, queue or schedule ended. It is infinite while one holds the run."""
        if self.paused(run.job, run.queue):
            return inf
        scopes = EVERYTHING, Scope("job", run.job), Scope("queue", run.queue)
        own = () if run.schedule is None else (("schedule", run.job, run.schedule),)
        return max(self.resumed_at.get(scope, 0.0) for scope in (*scopes, *own))

    def _learn_aliases(self, jobs: Iterable[JobRecord]) -> None:
        self._aliases.update({alias: job.spec.name for job in jobs for alias in job.spec.aliases})
