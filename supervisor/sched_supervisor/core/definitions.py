"""When workers boot, their definitions bring the stored jobs and schedules in line with the code."""

from collections import defaultdict
from operator import attrgetter

from sched_protocol.jobs import JobSpec
from sched_protocol.pool.messages import JobsDefined
from sched_protocol.values import NO_ARGUMENTS

from .model import CODE_SCHEDULE, ScheduleState, Scope
from .runs.misfits import Misfits
from .scheduling.runner import ScheduleRunner
from .state import State

_routing = attrgetter("queue", "sharing", "concurrency", "rate", "limits")
_RENAMED_RUNS = 2000


class Definitions:
    def __init__(self, state: State, schedule_runner: ScheduleRunner, misfits: Misfits) -> None:
        self._store = state.store
        self._catalog = state.catalog
        self._workers = state.workers
        self._lanes = state.lanes
        self._limits = state.limits
        self._transitions = state.transitions
        self._streaks = state.streaks
        self._schedule_runner = schedule_runner
        self._misfits = misfits
        self._jobs_in: defaultdict[str, set[str]] = defaultdict(set)
        self.renaming: dict[str, str] = {}
        """The old names that still have runs, each with its new one."""
        for name, job in self._catalog.jobs.items():
            self.renaming |= {
                old: name for old in job.spec.aliases if state.store.runs.counts.by_job.get(old)
            }
            for code_id in job.code_ids:
                self._jobs_in[code_id].add(name)

    def define(self, defined: JobsDefined, starting: bool) -> None:
        if defined.code_id is None:
            return
        names = {spec.name for spec in defined.jobs}
        for spec in defined.jobs:
            for alias in spec.aliases:
                if alias in self._catalog.jobs and alias not in names:
                    self._rename(alias, spec.name)
        scheduled = [spec.name for spec in defined.jobs if spec.schedule is not None]
        schedules = {schedule.job: schedule for schedule in self._store.schedules.in_code(scheduled)}
        rerouted = False
        for spec in defined.jobs:
            known = self._catalog.jobs.get(spec.name)
            rerouted |= known is not None and _routing(known.spec) != _routing(spec)
            self._put(spec, schedules.get(spec.name), defined.code_id, starting)
        for name in sorted(self._jobs_in[defined.code_id] - names):
            self._withdraw(name, defined.code_id)
        self._jobs_in[defined.code_id] = names
        for name in sorted(names & self._limits.crash_loops.held):
            self._limits.end_crash_loop(name)
        if rerouted:
            self._limits.recount(self._workers.running())
            self._lanes.regroup()
            self._schedule_runner.resume()  # A job may have left a paused queue.

    def rename_runs(self) -> None:
        """Give a chunk of a renamed job's runs their new name."""
        old, new = next(iter(self.renaming.items()))
        if old not in self._catalog.jobs:  # Otherwise the code has gone back to the old name.
            # All that are running go at once, as they count against the job's limits.
            running = {run.id for run in self._workers.running() if run.job == old}
            self._transitions.rename([run for run in self._store.runs.get(running) if run.job == old], new)
            self._workers.rename(old, new)
            self._limits.recount(self._workers.running())
            self._transitions.rename(self._store.runs.of_job(old, _RENAMED_RUNS), new)
        if old in self._catalog.jobs or not self._store.runs.counts.by_job[old]:
            del self.renaming[old]
            self._schedule_runner.unfit.pop(old, None)
            if job := self._catalog.jobs.get(new):
                self._misfits.note_new_parameters(job)
            self._lanes.reset(self._store.lanes.heads())

    def _put(self, spec: JobSpec, stored: ScheduleState | None, code_id: str, starting: bool) -> None:
        known = self._catalog.jobs.get(spec.name)
        had_schedule = known is not None and known.spec.schedule is not None
        has_new_parameters = known is not None and known.spec.parameters != spec.parameters
        if known is None or known.spec != spec or code_id not in known.code_ids or known.cancelled:
            job = self._catalog.put(spec)
            job.code_ids.add(code_id)
            job.cancelled = False
            if has_new_parameters:
                self._misfits.note_new_parameters(job)
        if spec.schedule is not None:
            schedule = self._schedule_runner.put(spec, CODE_SCHEDULE, spec.schedule, NO_ARGUMENTS, stored)
            if starting and spec.schedule.fires_at_start:
                self._schedule_runner.run_at_start(spec, schedule)
        elif had_schedule:
            self._schedule_runner.remove(spec.name, CODE_SCHEDULE)

    def _withdraw(self, name: str, code_id: str) -> None:
        """A job that left the code stops firing. What clients gave it is kept, in case it comes back."""
        job = self._catalog.jobs[name]
        job.code_ids.discard(code_id)
        self._catalog.touch(job)
        if not job.code_ids:
            self._schedule_runner.remove(name, CODE_SCHEDULE)
            self._streaks.forget(name, [None])

    def _rename(self, old: str, new: str) -> None:
        former = self._catalog.jobs[old]
        self._catalog.remove(old)
        for code_id in former.code_ids:
            self._jobs_in[code_id].discard(old)
        if new not in self._catalog.jobs:
            for code_id in former.code_ids:
                self._jobs_in[code_id].add(new)
            self._catalog.jobs[new] = former  # Its new definition follows at once.
        if Scope("job", old) in self._catalog.pauses:
            self._catalog.set_paused(Scope("job", old), False)
            self._catalog.set_paused(Scope("job", new), True)
        self._store.schedules.rename(old, new)
        self._store.unique_keys.rename(old, new)
        self._limits.rename(old, new)
        self._streaks.rename(old, new)
        self._transitions.rename(self._store.runs.open_slots(old), new)  # The next slot must see them.
        self.renaming = {old: new} | self.renaming
        self.rename_runs()
        self._schedule_runner.resume()
