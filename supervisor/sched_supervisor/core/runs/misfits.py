"""A run whose arguments do not fit the deployed code is held, and is tried again when the code changes.

A worker finds that out when it is given the run, as only it has the annotations. The supervisor knows the
parameters' names, and so it finds most misfits among delayed runs and schedules right at the deploy.
"""

from collections import defaultdict
from collections.abc import Iterator

from sched_protocol.jobs import misfit_of
from sched_protocol.requests import CHUNK
from sched_supervisor.core.model import JobRecord, RunFields, RunRecord
from sched_supervisor.core.scheduling.runner import ScheduleRunner
from sched_supervisor.core.stages import Stage
from sched_supervisor.core.state import State
from sched_supervisor.core.state.workers import WorkerRecord


def unfit(cause: str | None) -> RunFields:
    return RunFields(error=f"its arguments do not fit {cause}", reason="arguments_do_not_fit")


class Misfits:
    def __init__(self, state: State, schedule_runner: ScheduleRunner) -> None:
        self._store = state.store
        self._catalog = state.catalog
        self._workers = state.workers
        self._transitions = state.transitions
        self._schedule_runner = schedule_runner
        self._generations: set[tuple[str, int | None]] = set()
        """The held runs were last tried while these served."""
        self.reviews = {
            name: self._review(name) for name, job in self._catalog.jobs.items() if job.needs_review
        }
        """Each does a chunk at every step."""

    def note_new_parameters(self, job: JobRecord) -> None:
        job.needs_review = True
        self._catalog.touch(job)
        self.reviews[job.spec.name] = self._review(job.spec.name)

    def note_refusal(self, worker: WorkerRecord) -> None:
        """If its code is already on the way out, the next `step` lets the run go again."""
        if not self._store.runs.counts.by_stage["held"]:
            self._generations = self._serving()
        self._generations.add(worker.generation)

    def step(self) -> None:
        counts = self._store.runs.counts
        if counts.by_stage["held"] and (serving := self._serving()) and serving != self._generations:
            self._generations = serving
            self.reviews |= {job: self._review(job) for job in counts.by_job if counts.count(job, {"held"})}
        if self.reviews and not next(self.reviews[job := next(iter(self.reviews))], False):
            del self.reviews[job]

    def _serving(self) -> set[tuple[str, int | None]]:
        """A generation goes on serving while its only worker is being replaced."""
        workers = [worker for worker in self._workers.by_id.values() if not worker.draining]
        return {w.generation for w in workers if w.is_serving or w.generation in self._generations}

    def _review(self, name: str) -> Iterator[bool]:
        for fitting, misfits in self._judge(name, "held"):
            for cause, runs in misfits.items():
                self._store.runs.update([run.id for run in runs], **unfit(cause))
            self._transitions.release(fitting, error=None, reason=None)
            yield True
        if not ((job := self._catalog.jobs.get(name)) and job.needs_review):
            return
        for _, misfits in self._judge(name, "delayed"):
            for cause, runs in misfits.items():
                self._transitions.move(runs, "held", **unfit(cause))
            yield True
        after = ""
        while schedules := self._store.schedules.from_clients(name, after, CHUNK):
            after = schedules[-1].name
            for schedule in schedules:
                self._schedule_runner.check_fit(schedule)
            yield True
        job.needs_review = bool(self._schedule_runner.unfit.get(name))  # A restart must find those again.
        if name in self._catalog.jobs:
            self._catalog.touch(job)

    def _judge(self, job: str, stage: Stage) -> Iterator[tuple[list[RunRecord], dict[str, list[RunRecord]]]]:
        """For each chunk of the job's runs in this stage: those that may fit, and the others by cause."""
        after = 0
        while self._store.runs.counts.count(job, {stage}) and (
            runs := self._store.runs.page(job, stage, after, CHUNK)
        ):
            after = runs[-1].id
            spec = self._catalog.spec(job)
            by_cause = defaultdict[str, list[RunRecord]](list)
            for run in runs:  # Arguments that are stored apart are left to a worker.
                by_cause[(run.call and misfit_of(spec, run.call)) or ""].append(run)
            yield by_cause.pop("", []), by_cause
