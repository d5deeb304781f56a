"""Turns slots into runs, or into entries in the history that say why not."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sched_protocol.jobs import JobSpec
from sched_protocol.schedules import Every, Schedule

from .catalog import Catalog
from .clock import Clock
from .ledger import Ledger
from .model import Plan, Run
from .roster import Roster
from .runs import Runs
from .slots import Missed, due_slots
from .stages import UNFINISHED, Stage

_PIECE = 500
_AT_ONCE = {"skip": 1, "queue": 2, "allow": math.inf}
"""How many unfinished runs a schedule may have, by its `overlap`."""
_WILDCARD_SETBACK = 60.0
_FIXED_SETBACK = 25 * 3600.0
"""After a step back of more than this, a schedule follows the new clock, even through slots that it has had."""


class Timetable:
    def __init__(self, ledger: Ledger, catalog: Catalog, roster: Roster, runs: Runs, clock: Clock) -> None:
        self._ledger, self._plans = ledger, ledger.plans
        self._catalog, self._roster, self._runs, self._clock = catalog, roster, runs, clock
        self.next_due = self._plans.next_due()
        """No slot is due before this."""
        self._backlog_since: float | None = None

    def put(self, spec: JobSpec, name: str, rule: Schedule, call: bytes) -> Plan:
        """Add or replace a schedule. One whose rule is unchanged keeps its place in time."""
        now = self._clock.wall
        plan = next(iter(self._plans.get(spec.name, [name])), None)
        if plan is None or plan.rule != rule:
            start = now if isinstance(rule, Every) else now - spec.slot_window
            plan = Plan(spec.name, name, rule, call, start, rule.first_slot(start), now)
        elif plan.call == call:
            return plan
        plan.call = call
        self._plans.put(plan)
        self._expect(plan.next_at)
        return plan

    def remove(self, job: str, name: str | None = None) -> bool:
        return self._plans.remove(job, name) > 0

    def run_at_start(self, plan: Plan) -> None:
        """Add a slot now. The anchor stays, so the slots that follow are the usual ones."""
        if plan.next_at is not None and plan.next_at > self._clock.wall:
            plan.next_at = self._clock.wall
            self._plans.advance([plan])
            self._expect(plan.next_at)

    def resume(self) -> None:
        jobs = self._catalog.jobs
        self._plans.unpark([n for n, job in jobs.items() if not self._catalog.paused(n, job.spec.queue)], self._clock.wall)
        self.next_due = self._plans.next_due()

    def fire(self, awake_since: float) -> None:
        now = self._clock.wall
        if self.next_due is None or self.next_due > now:
            return
        # Slots that wait their turn in a crowd are judged by the time when the crowd was noticed.
        noticed = now if self._backlog_since is None else min(self._backlog_since, now)
        plans = self._plans.due(noticed, _PIECE)
        self._backlog_since = noticed if len(plans) == _PIECE else None
        fired, parked, new_runs = [], [], []
        for job, of_job in _by_job(plans).items():
            spec = self._catalog.spec(job)
            if self._catalog.paused(job, spec.queue):
                parked += of_job
                continue
            unfinished = self._unfinished(job, [plan.name for plan in of_job])
            for plan in of_job:
                new_runs += self._fire(spec, plan, unfinished.get(plan.name, []), noticed, awake_since)
            fired += of_job
        self._plans.park(parked)
        self._plans.advance(fired)
        self._add(new_runs)
        self.next_due = self._plans.next_due()

    def follow_up(self, finished: Iterable[Run]) -> None:
        """Start what waited for these runs: the schedule's next run, or its `after_finish` interval."""
        names: defaultdict[str, set[str]] = defaultdict(set)
        for run in finished:
            if run.schedule is not None:
                names[run.job].add(run.schedule)
        for job, schedules in names.items():
            unfinished = self._unfinished(job, list(schedules))
            self._runs.release([runs[0] for runs in unfinished.values() if all(r.stage == "waiting" for r in runs)])
            restarted = []
            for plan in self._plans.stopped(job, schedules - unfinished.keys()):
                if isinstance(plan.rule, Every) and plan.rule.after_finish:
                    plan.anchor = plan.seen_at = self._clock.wall
                    plan.next_at = plan.rule.next_slot(plan.anchor, plan.anchor)
                    self._expect(plan.next_at)
                    restarted.append(plan)
            self._plans.advance(restarted)

    def set_back(self, seconds: float) -> None:
        """Intervals keep their pace. Calendar schedules repeat no slot, unless they would fall silent."""
        now, after = self._clock.wall, ("", "")
        while plans := self._plans.page(None, after, _PIECE):
            after = plans[-1].job, plans[-1].name
            for plan in plans:
                plan.seen_at, plan.resumed_at = now, plan.resumed_at - seconds
                if plan.rule is None or plan.next_at is None:
                    continue
                if isinstance(plan.rule, Every):
                    plan.anchor -= seconds
                    plan.next_at = plan.rule.next_slot(plan.next_at - seconds - plan.rule.interval / 2, plan.anchor)
                elif seconds > (_WILDCARD_SETBACK if plan.rule.follows_wall_clock else _FIXED_SETBACK):
                    plan.next_at = min(plan.next_at, self._next_or_never(plan, plan.rule) or plan.next_at)
            self._plans.advance(plans)
        self.next_due = self._plans.next_due()

    def _next_or_never(self, plan: Plan, rule: Schedule) -> float | None:
        try:
            return rule.next_slot(self._clock.wall, plan.anchor)
        except ValueError:
            return None  # it is reported when it falls due

    def _fire(self, spec: JobSpec, plan: Plan, unfinished: list[Run], now: float, awake_since: float) -> list[Run]:
        first = plan.next_at
        assert first is not None
        plan.seen_at = self._clock.wall
        try:
            if plan.rule is None:
                raise ValueError("its stored rule cannot be read")
            due = due_slots(spec, plan, plan.rule, first, now, awake_since)
        except ValueError as error:
            reason = f"the schedule has stopped: {error}"
            self._skip(spec, plan, Missed(first, first, 1, reason))
            plan.rule = plan.next_at = None
            self._plans.put(plan)
            return []
        plan.next_at = due.next_at
        if isinstance(plan.rule, Every) and plan.rule.after_finish:
            # The next slot is named when this run ends, so there is only one, however late it is.
            if due.slots or unfinished:
                plan.next_at = None
            due = due._replace(slots=[first] if due.slots else [], missed=None if due.slots else due.missed)
        if due.missed:
            self._skip(spec, plan, due.missed)
        if due.slots:
            unfinished = self._replace_retries(unfinished)
        new_runs = []
        for slot in due.slots:
            if due.catching_up or len(unfinished) < _AT_ONCE[spec.overlap]:
                run = _run_for(spec, plan, slot, "waiting" if unfinished and spec.overlap != "allow" else "ready")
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

    def _skip(self, spec: JobSpec, plan: Plan, missed: Missed) -> None:
        history, now = self._ledger.history, self._clock.wall
        if plan.skip is None or not history.extend_skip(plan.skip, missed.reason, missed.count, missed.last, now):
            run = _run_for(spec, plan, missed.first, "skipped")
            self._runs.skip(run, missed.reason, missed.count, missed.last)
            plan.skip = run.id

    def _unfinished(self, job: str, names: list[str]) -> dict[str, list[Run]]:
        unfinished: dict[str, list[Run]] = {}
        if self._ledger.runs.census.count(job, UNFINISHED):
            for run in self._ledger.runs.unfinished_of(job, names):
                unfinished.setdefault(run.schedule or "", []).append(run)
        return unfinished

    def _expect(self, slot: float | None) -> None:
        if slot is not None and (self.next_due is None or slot < self.next_due):
            self.next_due = slot


def _run_for(spec: JobSpec, plan: Plan, slot: float, stage: Stage) -> Run:
    return Run(0, spec.name, spec.queue, spec.priority, stage, slot, plan.call, schedule=plan.name, scheduled_for=slot)


def _by_job(plans: Iterable[Plan]) -> dict[str, list[Plan]]:
    by_job: dict[str, list[Plan]] = {}
    for plan in plans:
        by_job.setdefault(plan.job, []).append(plan)
    return by_job
