"""The schedule runner keeps each schedule's place in time, and fires those that are due."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sched_protocol.jobs import JobSpec, SlotOptions, misfit_of
from sched_protocol.limits import MIB
from sched_protocol.records import Reason
from sched_protocol.requests import CHUNK
from sched_protocol.schedules import Calendar, Schedule, UnknownHolidays
from sched_supervisor.core.model import CODE_SCHEDULE, RunRecord, ScheduleState
from sched_supervisor.core.state import State

from .clock_steps import ClockSteps
from .firing import Firing
from .slots import DueSlotsCache, carried_over, follows_rule, provisional

_NO_OPTIONS = SlotOptions()
_MOST_RUNS = 5000
"""A turn stops firing once it has made this many, which only catching up can reach."""
_MOST_BYTES = 16 * MIB
"""It also stops once their arguments take this much."""
_MOST_ROUND_TRIPS = 50


class ScheduleRunner:
    def __init__(self, state: State, clock_steps: ClockSteps) -> None:
        self._store = state.store
        self._schedules = state.store.schedules
        self._catalog = state.catalog
        self._transitions = state.transitions
        self._streaks = state.streaks
        self._clock = state.clock
        self._clock_steps = clock_steps
        self.firing = Firing(state)
        self.next_due = self._schedules.next_due()
        """No slot is due before this."""
        self._backlog_since: float | None = None
        self.is_resuming = True
        """Whether schedules may be left whose pause has ended. The last leader may have left some."""
        self.unfit: dict[str, dict[str, str]] = {}
        """By job and name, why stored schedules' arguments do not fit the job's parameters."""
        self.stalled: dict[str, dict[str, str]] = {}
        """By job and name, why schedules' holidays cannot be looked up. They are parked as they fall due."""

    def put(
        self,
        spec: JobSpec,
        name: str,
        rule: Schedule,
        call: bytes,
        schedule: ScheduleState | None,
        options: SlotOptions = _NO_OPTIONS,
    ) -> ScheduleState:
        """Add a schedule, or replace the stored one. If its rule is unchanged, it keeps its place in time."""
        now = self._clock.wall
        paused = schedule is not None and schedule.paused
        self._check_holidays(spec.name, name, rule)
        if schedule is not None:
            self._clock_steps.revise_now(schedule)
            if schedule.call != call:
                self.firing.cancel_held(spec.name, [name], "schedule_edited")
        if schedule is not None and (slot := carried_over(schedule, rule, now)) is not None:
            schedule.rule, schedule.next_at = rule, slot
        elif schedule is None or not follows_rule(schedule, rule):
            if schedule is not None:
                self.firing.skip_overdue(spec, schedule, "schedule_edited")
            start = now if rule.counts_real_time else now - spec.slot_window
            first = provisional(rule).first_slot(start)
            schedule = ScheduleState(spec.name, name, rule, call, anchor=start, next_at=first, seen_at=now)
            self._clock_steps.exempt_schedule(schedule)
        elif schedule.call == call and schedule.options == options:
            return schedule
        schedule.call, schedule.options, schedule.paused = call, options, paused
        self._schedules.put(schedule)
        self.check_fit(schedule)
        self._expect(schedule.next_at)
        return schedule

    def remove(self, job: str, name: str | None = None) -> bool:
        """Remove one schedule or, with no name, all that the job has."""
        spec = self._catalog.spec(job)
        names = []
        for schedule in self._all_of(job) if name is None else self._schedules.get(job, [name]):
            self.firing.skip_overdue(spec, schedule, "schedule_removed")
            self.unfit.get(job, {}).pop(schedule.name, None)
            self.stalled.get(job, {}).pop(schedule.name, None)
            names.append(schedule.name)
        self.firing.cancel_held(job, names, "schedule_removed")
        self._streaks.forget(job, names)
        return self._schedules.remove(job, name) > 0

    def check_fit(self, schedule: ScheduleState) -> None:
        """Note whether its arguments fit, so that this is known long before its next slot."""
        job = self._catalog.jobs.get(schedule.job)
        if job and (cause := misfit_of(job.spec, schedule.call)):
            self.unfit.setdefault(schedule.job, {})[schedule.name] = cause
            job.needs_review = True
            self._catalog.touch(job)
        else:
            self.unfit.get(schedule.job, {}).pop(schedule.name, None)

    def run_at_start(self, spec: JobSpec, schedule: ScheduleState) -> None:
        """Add a slot now, unless a catch-up serves as one. The anchor stays, so the usual slots follow."""
        now = self._clock.wall
        if schedule.rule and provisional(schedule.rule).excludes(now):
            return
        if schedule.next_at is None:
            if schedule.counts_from_finish:  # Its last run has yet to end.
                return
        elif schedule.next_at == now or (schedule.next_at < now and spec.missed != "skip"):
            return
        reason: Reason = "missed_while_paused" if self._is_paused(schedule) else "missed_while_down"
        self.firing.skip_overdue(spec, schedule, "missed_without_holidays" if schedule.stalled else reason)
        schedule.next_at, schedule.stalled = now, False
        self._schedules.advance([schedule])
        self._expect(now)

    def resume(self) -> None:
        catalog = self._catalog
        jobs = {name: job.spec.queue for name, job in catalog.jobs.items() if not catalog.paused(name, "")}
        queues = {scope.name for scope in catalog.pauses if scope.kind == "queue"}
        resumed = self._schedules.unpark(jobs, queues, self._clock.wall, _MOST_RUNS)
        self.is_resuming = resumed == _MOST_RUNS
        if resumed:
            self.find_next_due()

    def find_next_due(self) -> None:
        self.next_due = self._schedules.next_due()

    def fire(self, awake_since: float) -> None:
        now = self._clock.wall
        if self.next_due > now or self._clock_steps.are_revising_schedules:
            return
        # A backlog takes several turns. All of it is timed as of the first, or its tail would look missed.
        noticed = now if self._backlog_since is None else min(self._backlog_since, now)
        cache = DueSlotsCache(noticed, awake_since)
        fired = []
        stalled = []
        new_runs: list[RunRecord] = []
        due = self._schedules.due(noticed, CHUNK, _MOST_BYTES)
        self._schedules.park([schedule for schedule in due if self._is_paused(schedule)])
        due = [schedule for schedule in due if not self._is_paused(schedule)]
        size = 0
        self.firing.load_skips(due)
        last_trip = self._store.round_trips + _MOST_ROUND_TRIPS
        for job, schedules in _by_job(due).items():
            if self._store.round_trips >= last_trip:
                break
            spec = self._catalog.spec(job)
            unfinished = self.firing.unfinished(job, [schedule.name for schedule in schedules])
            self.firing.load_retries(unfinished.values())
            for schedule in schedules:
                if len(new_runs) >= _MOST_RUNS or size >= _MOST_BYTES or cache.is_spent:
                    break
                try:
                    runs = self.firing.fire(spec, schedule, unfinished.get(schedule.name, []), cache)
                except UnknownHolidays as error:
                    # It must neither fire on a holiday nor be lost. The next start tries it again.
                    self.stalled.setdefault(job, {})[schedule.name] = str(error)
                    schedule.stalled = True
                    stalled.append(schedule)
                    continue
                # A slot that is left out goes alone, and the overdue ones behind it follow.
                schedule.stalled &= schedule.next_at is not None and schedule.next_at <= noticed
                self.stalled.get(job, {}).pop(schedule.name, None)
                new_runs += runs
                size += sum(len(schedule.call) + len(run.meta or b"") for run in runs)
                fired.append(schedule)
        self._schedules.park(stalled)
        self._schedules.advance(fired + stalled)
        self._transitions.add(new_runs)
        self.find_next_due()
        self._backlog_since = noticed if self.next_due <= noticed else None

    def follow_up(self, finished: Iterable[RunRecord]) -> None:
        """Start what waited for these runs: the schedule's next run, or its `after_finish` interval."""
        names: defaultdict[str, dict[str, RunRecord]] = defaultdict(dict)
        for run in finished:
            if run.schedule is not None:
                known = self._catalog.get(run.job)  # It may have been renamed since the run ended.
                names[known.spec.name if known else run.job][run.schedule] = run
        counts = self._store.runs.counts
        may_restart: list[tuple[str, str]] = []
        for job, of_job in names.items():
            if counts.by_stage["waiting"] and counts.count(job, {"waiting"}):
                self.firing.release(job, of_job)
            # The job's definition has the rule in its code, which saves most turns the query.
            in_code = self._catalog.spec(job).schedule
            if of_job.keys() != {CODE_SCHEDULE} or (in_code and in_code.counts_from_finish):
                may_restart += [(job, name) for name in of_job]
        for job, schedules in _by_job(self._schedules.stopped(may_restart)).items():
            self._restart(job, {each.name: each for each in schedules if each.counts_from_finish})

    def _check_holidays(self, job: str, name: str, rule: Schedule) -> None:
        """The code may have come from a machine that knows holidays which this one does not."""
        if isinstance(rule, Calendar) and (cause := rule.why_unknown()):
            self.stalled.setdefault(job, {})[name] = cause
        else:
            self.stalled.get(job, {}).pop(name, None)

    def _is_paused(self, schedule: ScheduleState) -> bool:
        queue = schedule.options.queue or self._catalog.spec(schedule.job).queue
        return schedule.paused or self._catalog.paused(schedule.job, queue)

    def _restart(self, job: str, schedules: dict[str, ScheduleState]) -> None:
        for name in self.firing.unfinished(job, schedules):
            del schedules[name]
        for schedule in schedules.values():
            assert schedule.rule is not None
            self._clock_steps.exempt_schedule(schedule)
            schedule.anchor = schedule.seen_at = self._clock.wall
            schedule.next_at = provisional(schedule.rule).next_slot(schedule.anchor, schedule.anchor)
            self._expect(schedule.next_at)
        self._schedules.advance(list(schedules.values()))

    def _all_of(self, job: str) -> Iterator[ScheduleState]:
        after = ("", "")
        while schedules := self._schedules.page(job, after, CHUNK):
            after = schedules[-1].key
            yield from schedules

    def _expect(self, slot: float | None) -> None:
        if slot is not None:
            self.next_due = min(self.next_due, slot)


def _by_job(schedules: Iterable[ScheduleState]) -> dict[str, list[ScheduleState]]:
    by_job = defaultdict(list)
    for schedule in schedules:
        by_job[schedule.job].append(schedule)
    return by_job
