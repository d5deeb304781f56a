"""Turns slots into runs, or into entries in the history that say why not."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

from sched_protocol.jobs import JobSpec
from sched_protocol.limits import MIB
from sched_protocol.requests import PIECE
from sched_protocol.schedules import AtStart, Every, Schedule
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import UNSTORED, Plan, Run
from sched_supervisor.core.stages import UNFINISHED, Stage
from sched_supervisor.core.state.catalog import Catalog
from sched_supervisor.core.state.transitions import Runs
from sched_supervisor.core.state.workers import Roster
from sched_supervisor.core.store import Ledger

from .clock_steps import Setbacks
from .slots import Missed, Reckoner, counts_from_finish, follows_rule, missed_until

CODE_SCHEDULE = ""
"""The name of the schedule in a job's code."""
_MOST_RUNS = 5000
"""A turn stops firing once it has made this many, which only catching up can reach."""
_MOST_BYTES = 16 * MIB
"""Likewise, of their arguments."""
_MOST_ROUND_TRIPS = 50
_AT_ONCE = {"skip": 1, "queue": 2, "allow": math.inf}
"""How many unfinished runs a schedule may have, by its `overlap`."""


class Timetable:
    def __init__(
        self, ledger: Ledger, catalog: Catalog, roster: Roster, runs: Runs, setbacks: Setbacks, clock: Clock
    ) -> None:
        self._ledger, self._plans, self._setbacks = ledger, ledger.plans, setbacks
        self._catalog, self._roster, self._runs, self._clock = catalog, roster, runs, clock
        self.next_due = self._plans.next_due()
        """No slot is due before this."""
        self.held = False
        """While set, nothing fires. An embedded Scheduler clears it only during a tick."""
        self._backlog_since: float | None = None
        self.is_resuming = False
        """Whether schedules may be left whose pause has ended."""
        self._skip_reasons: dict[int, str] = {}
        """Of the skipped runs that the schedules at hand may extend."""

    def put(self, spec: JobSpec, name: str, rule: Schedule, call: bytes) -> Plan:
        """Add or replace a schedule. One whose rule is unchanged keeps its place in time."""
        return self.replace(spec, name, rule, call, next(iter(self._plans.get(spec.name, [name])), None))

    def replace(self, spec: JobSpec, name: str, rule: Schedule, call: bytes, plan: Plan | None) -> Plan:
        """Like `put`, for a caller who has already read what is stored under that name."""
        now = self._clock.wall
        if plan is not None:
            self._setbacks.revise_now(plan)
        if plan is None or not follows_rule(plan, rule):
            if plan is not None:
                self._forgo(spec, plan, "the schedule was edited before it could fire")
            start = now if isinstance(rule, Every) else now - spec.slot_window
            plan = Plan(spec.name, name, rule, call, start, rule.first_slot(start), now)
            self._setbacks.exempt_plan(plan)
        elif plan.call == call:
            return plan
        plan.call = call
        self._plans.put(plan)
        self._expect(plan.next_at)
        return plan

    def remove(self, job: str, name: str | None = None) -> bool:
        """Remove one schedule or, with no name, all that the job has."""
        spec = self._catalog.spec(job)
        for plan in chain.from_iterable(self._pages(job)) if name is None else self._plans.get(job, [name]):
            self._forgo(spec, plan, "the schedule was removed before it could fire")
        return self._plans.remove(job, name) > 0

    def run_at_start(self, spec: JobSpec, plan: Plan) -> None:
        """Add a slot now, unless a catch-up serves as one. The anchor stays, so the usual slots follow."""
        now = self._clock.wall
        if plan.next_at is None:
            if not isinstance(plan.rule, AtStart):  # it never has a next slot, and still fires at a start
                return
        elif plan.next_at == now or (plan.next_at < now and spec.missed != "skip"):
            return
        self._forgo(spec, plan, 'missed while the supervisor was down (missed="skip")')
        plan.next_at = now
        self._plans.advance([plan])
        self._expect(now)

    def resume(self) -> None:
        catalog = self._catalog
        free = [name for name, job in catalog.jobs.items() if not catalog.paused(name, job.spec.queue)]
        self.is_resuming = self._plans.unpark(free, self._clock.wall, _MOST_RUNS) == _MOST_RUNS
        self.find_next_due()

    def find_next_due(self) -> None:
        self.next_due = self._plans.next_due()

    def fire(self, awake_since: float) -> None:
        now = self._clock.wall
        if self.held or self.next_due is None or self.next_due > now or self._setbacks.are_revising_plans:
            return
        # A backlog takes several turns. All of it is judged as of the first, or its tail would look missed.
        noticed = now if self._backlog_since is None else min(self._backlog_since, now)
        reckoner, fired, parked = Reckoner(noticed, awake_since), [], []
        new_runs: list[Run] = []
        due, size = self._plans.due(noticed, PIECE, _MOST_BYTES), 0
        self._learn_skips(due)
        last_trip = self._ledger.round_trips + _MOST_ROUND_TRIPS
        for job, plans in _by_job(due).items():
            if self._ledger.round_trips >= last_trip:
                break
            spec = self._catalog.spec(job)
            if self._catalog.paused(job, spec.queue):
                parked += plans
                continue
            unfinished = self._unfinished(job, [plan.name for plan in plans])
            for plan in plans:
                if len(new_runs) < _MOST_RUNS and size < _MOST_BYTES:
                    runs = self._fire(spec, plan, unfinished.get(plan.name, []), reckoner)
                    new_runs += runs
                    size += len(runs) * len(plan.call)
                    fired.append(plan)
        self._plans.park(parked)
        self._plans.advance(fired)
        self._add(new_runs)
        self.find_next_due()
        self._backlog_since = noticed if self.next_due is not None and self.next_due <= noticed else None

    def follow_up(self, finished: Iterable[Run]) -> None:
        """Start what waited for these runs: the schedule's next run, or its `after_finish` interval."""
        names: defaultdict[str, set[str]] = defaultdict(set)
        for run in finished:
            if run.schedule is not None:
                names[run.job].add(run.schedule)
        census = self._ledger.runs.census
        may_restart: list[tuple[str, str]] = []
        for job, schedules in names.items():
            if census.by_stage["waiting"] and census.count(job, {"waiting"}):
                unfinished = self._unfinished(job, schedules).values()
                self._runs.release([runs[0] for runs in unfinished if runs[0].stage == "waiting"])
            # The job's definition tells the rule in its code, which saves most turns the query.
            if schedules != {CODE_SCHEDULE} or counts_from_finish(self._catalog.spec(job).schedule):
                may_restart += [(job, name) for name in schedules]
        for job, plans in _by_job(self._plans.stopped(may_restart)).items():
            self._restart(job, {plan.name: plan for plan in plans if counts_from_finish(plan.rule)})

    def _restart(self, job: str, plans: dict[str, Plan]) -> None:
        for name in self._unfinished(job, plans):
            del plans[name]
        for plan in plans.values():
            assert plan.rule is not None
            self._setbacks.exempt_plan(plan)
            plan.anchor = plan.seen_at = self._clock.wall
            plan.next_at = plan.rule.next_slot(plan.anchor, plan.anchor)
            self._expect(plan.next_at)
        self._plans.advance(list(plans.values()))

    def _pages(self, job: str | None) -> Iterator[list[Plan]]:
        after = ("", "")
        while plans := self._plans.page(job, after, PIECE):
            after = plans[-1].job, plans[-1].name
            yield plans

    def _forgo(self, spec: JobSpec, plan: Plan, reason: str) -> None:
        if missed := missed_until(plan, self._clock.wall, reason):
            self._learn_skips([plan])
            self._skip(spec, plan, missed)

    def _fire(self, spec: JobSpec, plan: Plan, unfinished: list[Run], reckoner: Reckoner) -> list[Run]:
        first = plan.next_at
        assert first is not None
        plan.seen_at = self._clock.wall
        try:
            due = reckoner.due(spec, plan, first)
        except ValueError as error:
            reason = f"the schedule has stopped: {error}"
            self._skip(spec, plan, Missed(first, first, 1, reason))
            plan.rule = plan.next_at = None
            self._plans.put(plan)
            return []
        plan.next_at = due.next_at
        if counts_from_finish(plan.rule):
            if due.slots or unfinished:
                plan.next_at = None
            due = due._replace(slots=[first] if due.slots else [], missed=None if due.slots else due.missed)
        if due.missed:
            self._skip(spec, plan, due.missed)
        if due.slots and unfinished:
            unfinished = self._replace_retries(unfinished)
        new_runs = []
        for slot in due.slots:
            if due.catching_up or len(unfinished) < _AT_ONCE[spec.overlap]:
                must_wait = unfinished and spec.overlap != "allow"
                run = _run_for(spec, plan, slot, "waiting" if must_wait else "ready")
                new_runs.append(run)
                unfinished.append(run)
                plan.skip = None
            else:
                self._add(new_runs)  # the reason names the run, which therefore needs its id
                new_runs = []
                self._skip_overlap(spec, plan, slot, unfinished[0])
        return new_runs

    def _add(self, runs: Sequence[Run]) -> None:
        if runs:
            self._runs.add(runs)

    def _replace_retries(self, unfinished: list[Run]) -> list[Run]:
        if retries := [run for run in unfinished if run.stage == "delayed" and run.attempts]:
            self._runs.move(retries, "failed")
            self._catalog.note_finish(retries[0].job, "failed", self._clock.wall)
        return [run for run in unfinished if run.stage in UNFINISHED]

    def _skip_overlap(self, spec: JobSpec, plan: Plan, slot: float, previous: Run) -> None:
        if worker := self._roster.holder(previous.id):
            worker.runs[previous.id].blocked_slots += 1
        reason = f'run {previous.id} had not finished (overlap="{spec.overlap}")'
        self._skip(spec, plan, Missed(slot, slot, 1, reason))

    def _learn_skips(self, plans: Iterable[Plan]) -> None:
        self._skip_reasons = self._ledger.history.skip_reasons([plan.skip for plan in plans if plan.skip])

    def _skip(self, spec: JobSpec, plan: Plan, missed: Missed) -> None:
        first, last, slots, reason = missed
        if plan.skip and self._skip_reasons.get(plan.skip) == reason:
            self._ledger.history.extend_skip(plan.skip, slots, last, self._clock.wall)
        else:
            run = _run_for(spec, plan, first, "skipped")
            self._runs.skip(run, reason, slots, last)
            plan.skip, self._skip_reasons[run.id] = run.id, reason

    def _unfinished(self, job: str, names: Collection[str]) -> dict[str, list[Run]]:
        unfinished: dict[str, list[Run]] = {}
        if names and self._ledger.runs.census.count(job, UNFINISHED):
            for run in self._ledger.runs.unfinished_of(job, names):
                unfinished.setdefault(run.schedule or "", []).append(run)
        return unfinished

    def _expect(self, slot: float | None) -> None:
        if slot is not None and (self.next_due is None or slot < self.next_due):
            self.next_due = slot


def _run_for(spec: JobSpec, plan: Plan, slot: float, stage: Stage) -> Run:
    job, queue, priority, call = spec.name, spec.queue, spec.priority, plan.call
    return Run(UNSTORED, job, queue, priority, stage, slot, call, schedule=plan.name, scheduled_for=slot)


def _by_job(plans: Iterable[Plan]) -> dict[str, list[Plan]]:
    by_job = defaultdict(list)
    for plan in plans:
        by_job[plan.job].append(plan)
    return by_job
