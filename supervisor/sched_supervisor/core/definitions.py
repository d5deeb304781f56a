"""Brings the stored jobs in line with the code that has just booted."""

from collections import defaultdict
from operator import attrgetter

from sched_protocol.jobs import JobSpec
from sched_protocol.pool.messages import Defined
from sched_protocol.schedules import Every
from sched_protocol.values import pack_call

from .model import Plan
from .scheduling.runner import CODE_SCHEDULE, Timetable
from .state.catalog import Catalog
from .state.lanes import Lanes
from .state.transitions import Runs
from .state.workers import Roster
from .store import Ledger

_routing = attrgetter("queue", "sharing", "concurrency", "rate")
_RENAMED_RUNS = 2000


class Definitions:
    def __init__(
        self, ledger: Ledger, catalog: Catalog, roster: Roster, lanes: Lanes, runs: Runs, timetable: Timetable
    ) -> None:
        self._ledger, self._catalog, self._roster = ledger, catalog, roster
        self._lanes, self._runs, self._timetable = lanes, runs, timetable
        self._names_from: defaultdict[str, set[str]] = defaultdict(set)
        self.renaming: dict[str, str] = {}
        """The old names that still have runs, each with its new one."""
        for name, job in catalog.jobs.items():
            self.renaming |= {old: name for old in job.spec.aliases if ledger.runs.census.by_job.get(old)}
            for source in job.sources:
                self._names_from[source].add(name)

    def define(self, defined: Defined, starting: bool) -> None:
        if defined.source is None:
            return
        names = {spec.name for spec in defined.jobs}
        for spec in defined.jobs:
            for alias in spec.aliases:
                if alias in self._catalog.jobs and alias not in names:
                    self._rename(alias, spec.name)
        scheduled = [spec.name for spec in defined.jobs if spec.schedule is not None]
        plans = {plan.job: plan for plan in self._ledger.plans.in_code(scheduled)}
        rerouted = False
        for spec in defined.jobs:
            known = self._catalog.jobs.get(spec.name)
            rerouted |= known is not None and _routing(known.spec) != _routing(spec)
            self._put(spec, plans.get(spec.name), defined.source, starting)
        for name in sorted(self._names_from[defined.source] - names):
            self._withdraw(name, defined.source)
        self._names_from[defined.source] = names
        if rerouted:
            self._lanes.regroup()
            self._timetable.resume()  # a job may have left a paused queue

    def rename_runs(self) -> None:
        """Give a piece of a renamed job's runs their new name."""
        old, new = next(iter(self.renaming.items()))
        if old not in self._catalog.jobs:  # Otherwise the code has gone back to the old name.
            # All that are running go at once, as they count against the job's limits.
            running = {run.id for run in self._roster.running() if run.job == old}
            self._runs.rename([run for run in self._ledger.runs.get(running) if run.job == old], new)
            self._roster.rename(old, new)
            self._runs.rename(self._ledger.runs.of_job(old, _RENAMED_RUNS), new)
        if old in self._catalog.jobs or not self._ledger.runs.census.by_job[old]:
            del self.renaming[old]
            self._lanes.reset(self._ledger.runs.heads())

    def _put(self, spec: JobSpec, stored: Plan | None, source: str, starting: bool) -> None:
        known = self._catalog.jobs.get(spec.name)
        had_schedule = known is not None and known.spec.schedule is not None
        if known is None or known.spec != spec or source not in known.sources or known.cancelled:
            job = self._catalog.put(spec)
            job.sources.add(source)
            job.cancelled = False
        if spec.schedule is not None:
            plan = self._timetable.replace(spec, CODE_SCHEDULE, spec.schedule, pack_call((), {}), stored)
            if starting and isinstance(spec.schedule, Every) and spec.schedule.run_at_start:
                self._timetable.run_at_start(spec, plan)
        elif had_schedule:
            self._timetable.remove(spec.name, CODE_SCHEDULE)

    def _withdraw(self, name: str, source: str) -> None:
        """A job that left the code stops firing. What clients gave it is kept, in case it comes back."""
        job = self._catalog.jobs[name]
        job.sources.discard(source)
        self._catalog.touch(job)
        if not job.sources:
            self._timetable.remove(name, CODE_SCHEDULE)

    def _rename(self, old: str, new: str) -> None:
        former = self._catalog.jobs[old]
        self._catalog.remove(old)
        for source in former.sources:
            self._names_from[source].discard(old)
        if new not in self._catalog.jobs:
            for source in former.sources:
                self._names_from[source].add(new)
            self._catalog.jobs[new] = former  # its new definition follows at once
        if ("job", old) in self._catalog.pauses:
            self._catalog.set_paused(("job", old), False)
            self._catalog.set_paused(("job", new), True)
        self._ledger.plans.rename(old, new)
        self._ledger.ties.rename(old, new)
        self._runs.rename(self._ledger.runs.open_slots(old), new)  # The next slot must see them.
        self.renaming = {old: new} | self.renaming
        self.rename_runs()
        self._timetable.resume()
