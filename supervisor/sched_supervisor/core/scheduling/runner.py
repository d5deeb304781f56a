"""The schedule runner turns slots into runs, or into entries in the history that say why not."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from sched_protocol.jobs import JobSpec, SlotOptions, misfit_of
from sched_protocol.limits import MIB
from sched_protocol.records import Reason
from sched_protocol.requests import CHUNK
from sched_protocol.schedules import Schedule
from sched_protocol.values import pack_meta
from sched_supervisor.core.model import UNSTORED, RunRecord, ScheduleState
from sched_supervisor.core.stages import QUEUED, UNFINISHED, Stage
from sched_supervisor.core.state import State

from .clock_steps import ClockSteps
from .slots import DueSlotsCache, MissedSlots, carried_over, follows_rule, missed_until

CODE_SCHEDULE = ""
"""The schedule in a job's code has this name."""
_NO_OPTIONS = SlotOptions()
_MOST_RUNS = 5000
"""A turn stops firing once it has made this many, which only catching up can reach."""
_MOST_BYTES = 16 * MIB
"""It also stops once their arguments take this much."""
_MOST_ROUND_TRIPS = 50
_AT_ONCE = {"skip": 1, "queue": 2, "allow": math.inf}
"""How many unfinished runs a schedule may have, by its `overlap`."""


class ScheduleRunner:
    def __init__(self, state: State, clock_steps: ClockSteps) -> None:
        self._store = state.store
        self._schedules = state.store.schedules
        self._catalog = state.catalog
        self._workers = state.workers
        self._transitions = state.transitions
        self._clock = state.clock
        self._clock_steps = clock_steps
        self.next_due = self._schedules.next_due()
        """No slot is due before this."""
        self._backlog_since: float | None = None
        self.is_resuming = True
        """Whether schedules may be left whose pause has ended. The last leader may have left some."""
        self._skip_errors: dict[int, str] = {}
        """These are the errors of the skipped runs that the schedules at hand may extend."""
        self.unfit: dict[str, dict[str, str]] = {}
        """By job and name, why stored schedules' arguments do not fit the job's parameters."""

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
        if schedule is not None:
            self._clock_steps.revise_now(schedule)
            if schedule.call != call:
                self._cancel_held(spec.name, [name], "schedule_edited")
        if schedule is not None and (slot := carried_over(schedule, rule, now)) is not None:
            schedule.rule, schedule.next_at = rule, slot
        elif schedule is None or not follows_rule(schedule, rule):
            if schedule is not None:
                self._skip_overdue(spec, schedule, "schedule_edited")
            start = now if rule.counts_real_time else now - spec.slot_window
            first = rule.first_slot(start)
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
            self._skip_overdue(spec, schedule, "schedule_removed")
            self.unfit.get(job, {}).pop(schedule.name, None)
            names.append(schedule.name)
        self._cancel_held(job, names, "schedule_removed")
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
        if schedule.next_at is None:
            if schedule.counts_from_finish:  # Its last run has yet to end.
                return
        elif schedule.next_at == now or (schedule.next_at < now and spec.missed != "skip"):
            return
        self._skip_overdue(spec, schedule, "missed_while_down")
        schedule.next_at = now
        self._schedules.advance([schedule])
        self._expect(now)

    def resume(self) -> None:
        catalog = self._catalog
        jobs = {name: job.spec.queue for name, job in catalog.jobs.items() if not catalog.paused(name, "")}
        queues = {scope.name for scope in catalog.pauses if scope.kind == "queue"}
        self.is_resuming = self._schedules.unpark(jobs, queues, self._clock.wall, _MOST_RUNS) == _MOST_RUNS
        self.find_next_due()

    def find_next_due(self) -> None:
        self.next_due = self._schedules.next_due()

    def fire(self, awake_since: float) -> None:
        now = self._clock.wall
        is_due = self.next_due is not None and self.next_due <= now
        if not is_due or self._clock_steps.are_revising_schedules:
            return
        # A backlog takes several turns. All of it is timed as of the first, or its tail would look missed.
        noticed = now if self._backlog_since is None else min(self._backlog_since, now)
        cache = DueSlotsCache(noticed, awake_since)
        fired = []
        new_runs: list[RunRecord] = []
        due = self._schedules.due(noticed, CHUNK, _MOST_BYTES)
        self._schedules.park([schedule for schedule in due if self._is_paused(schedule)])
        due = [schedule for schedule in due if not self._is_paused(schedule)]
        size = 0
        self._load_skips(due)
        last_trip = self._store.round_trips + _MOST_ROUND_TRIPS
        for job, schedules in _by_job(due).items():
            if self._store.round_trips >= last_trip:
                break
            spec = self._catalog.spec(job)
            unfinished = self._unfinished(job, [schedule.name for schedule in schedules])
            for schedule in schedules:
                if len(new_runs) < _MOST_RUNS and size < _MOST_BYTES:
                    runs = self._fire(spec, schedule, unfinished.get(schedule.name, []), cache)
                    new_runs += runs
                    size += sum(len(schedule.call) + len(run.meta or b"") for run in runs)
                    fired.append(schedule)
        self._schedules.advance(fired)
        self._transitions.add(new_runs)
        self.find_next_due()
        self._backlog_since = noticed if self.next_due is not None and self.next_due <= noticed else None

    def follow_up(self, finished: Iterable[RunRecord]) -> None:
        """Start what waited for these runs: the schedule's next run, or its `after_finish` interval."""
        names: defaultdict[str, set[str]] = defaultdict(set)
        for run in finished:
            if run.schedule is not None:
                names[run.job].add(run.schedule)
        counts = self._store.runs.counts
        may_restart: list[tuple[str, str]] = []
        for job, of_job in names.items():
            if counts.by_stage["waiting"] and counts.count(job, {"waiting"}):
                unfinished = self._unfinished(job, of_job).values()
                self._transitions.release([runs[0] for runs in unfinished if runs[0].stage == "waiting"])
            # The job's definition has the rule in its code, which saves most turns the query.
            in_code = self._catalog.spec(job).schedule
            if of_job != {CODE_SCHEDULE} or (in_code and in_code.counts_from_finish):
                may_restart += [(job, name) for name in of_job]
        for job, schedules in _by_job(self._schedules.stopped(may_restart)).items():
            self._restart(job, {each.name: each for each in schedules if each.counts_from_finish})

    def _is_paused(self, schedule: ScheduleState) -> bool:
        queue = schedule.options.queue or self._catalog.spec(schedule.job).queue
        return schedule.paused or self._catalog.paused(schedule.job, queue)

    def _restart(self, job: str, schedules: dict[str, ScheduleState]) -> None:
        for name in self._unfinished(job, schedules):
            del schedules[name]
        for schedule in schedules.values():
            assert schedule.rule is not None
            self._clock_steps.exempt_schedule(schedule)
            schedule.anchor = schedule.seen_at = self._clock.wall
            schedule.next_at = schedule.rule.next_slot(schedule.anchor, schedule.anchor)
            self._expect(schedule.next_at)
        self._schedules.advance(list(schedules.values()))

    def _cancel_held(self, job: str, names: list[str], reason: Reason) -> None:
        """Their arguments are no longer the schedule's, and would hold it for ever."""
        if self._store.runs.counts.count(job, {"held"}):
            runs = [run for runs in self._unfinished(job, names).values() for run in runs]
            error = "its arguments did not fit, and its schedule has since been changed or removed"
            outdated = {run.schedule for run in runs if run.stage == "held"}
            queued = [run for run in runs if run.schedule in outdated and run.stage in QUEUED]
            self._transitions.move(queued, "cancelled", error=error, reason=reason, cancelling=True)

    def _all_of(self, job: str) -> Iterator[ScheduleState]:
        after = ("", "")
        while schedules := self._schedules.page(job, after, CHUNK):
            after = schedules[-1].key
            yield from schedules

    def _skip_overdue(self, spec: JobSpec, schedule: ScheduleState, reason: Reason) -> None:
        if missed := missed_until(schedule, self._clock.wall, reason, spec.missed):
            self._load_skips([schedule])
            self._skip(spec, schedule, missed)

    def _fire(
        self, spec: JobSpec, schedule: ScheduleState, unfinished: list[RunRecord], cache: DueSlotsCache
    ) -> list[RunRecord]:
        first = schedule.next_at
        assert first is not None
        schedule.seen_at = self._clock.wall
        try:
            due = cache.due(spec, schedule, first)
        except ValueError as error:
            self._skip(spec, schedule, MissedSlots(first, first, 1, "schedule_broken", str(error)))
            schedule.rule = schedule.next_at = None
            self._schedules.put(schedule)
            return []
        schedule.next_at = due.next_at
        if schedule.counts_from_finish:
            if due.slots or unfinished:
                schedule.next_at = None
            due = due._replace(slots=[first] if due.slots else [], missed=None if due.slots else due.missed)
        if due.missed:
            self._skip(spec, schedule, due.missed)
        if due.slots and unfinished:
            unfinished = self._replace_retries(unfinished)
        new_runs = []
        held = next((run for run in unfinished if run.stage == "held"), None)
        # A run that was held after an edit still has the old arguments.
        if held and (held.call or self._store.runs.call_of(held.id)) != schedule.call:
            self._cancel_held(spec.name, [schedule.name], "schedule_edited")
            unfinished = self._unfinished(spec.name, [schedule.name]).get(schedule.name, [])
            held = None
        for slot in due.slots:
            if held:
                detail = f"run {held.id} is held, as its arguments do not fit the job's code"
                self._skip(spec, schedule, MissedSlots(slot, slot, 1, "arguments_do_not_fit", detail))
            elif due.catching_up or len(unfinished) < _AT_ONCE[spec.overlap]:
                must_wait = unfinished and spec.overlap != "allow"
                run = _run_for(spec, schedule, slot, "waiting" if must_wait else "ready")
                new_runs.append(run)
                unfinished.append(run)
                schedule.skip = None
            else:
                self._transitions.add(new_runs)  # The error names the run, which therefore needs its id.
                new_runs = []
                self._skip_overlap(spec, schedule, slot, unfinished[0])
        return new_runs

    def _replace_retries(self, unfinished: list[RunRecord]) -> list[RunRecord]:
        if retries := [run for run in unfinished if run.stage == "delayed" and run.attempts]:
            self._transitions.move(retries, "failed")
            self._catalog.note_finish(retries[0].job, "failed", self._clock.wall)
        return [run for run in unfinished if run.stage in UNFINISHED]

    def _skip_overlap(self, spec: JobSpec, schedule: ScheduleState, slot: float, previous: RunRecord) -> None:
        if worker := self._workers.holder(previous.id):
            worker.runs[previous.id].blocked_slots += 1
        detail = f'run {previous.id} had not finished (overlap="{spec.overlap}")'
        self._skip(spec, schedule, MissedSlots(slot, slot, 1, "overlap", detail))

    def _load_skips(self, schedules: Iterable[ScheduleState]) -> None:
        self._skip_errors = self._store.history.skip_errors([each.skip for each in schedules if each.skip])

    def _skip(self, spec: JobSpec, schedule: ScheduleState, missed: MissedSlots) -> None:
        """Slots in a row that have the same explanation share one entry in the history."""
        error = missed.error
        if schedule.skip and self._skip_errors.get(schedule.skip) == error:
            self._store.history.extend_skip(schedule.skip, missed.slots, missed.last, self._clock.wall)
        else:
            run = _run_for(spec, schedule, missed.first, "skipped")
            self._transitions.skip(
                run, error=error, reason=missed.reason, slots=missed.slots, last_slot=missed.last
            )
            schedule.skip = run.id
            self._skip_errors[run.id] = error

    def _unfinished(self, job: str, names: Collection[str]) -> dict[str, list[RunRecord]]:
        unfinished: dict[str, list[RunRecord]] = {}
        if names and self._store.runs.counts.count(job, UNFINISHED):
            for run in self._store.runs.unfinished_of(job, names):
                unfinished.setdefault(run.schedule or "", []).append(run)
        return unfinished

    def _expect(self, slot: float | None) -> None:
        if slot is not None and (self.next_due is None or slot < self.next_due):
            self.next_due = slot


def _run_for(spec: JobSpec, schedule: ScheduleState, slot: float, stage: Stage) -> RunRecord:
    options = schedule.options
    return RunRecord(
        id=UNSTORED,
        job=spec.name,
        queue=options.queue or spec.queue,
        priority=spec.priority if options.priority is None else options.priority,
        stage=stage,
        due_at=slot,
        call=schedule.call,
        schedule=schedule.name,
        scheduled_for=slot,
        limit_key=options.limit_key or "",
        timeout=options.timeout,
        meta=pack_meta(options.meta),
        expires_at=None if options.expires is None else slot + options.expires,
    )


def _by_job(schedules: Iterable[ScheduleState]) -> dict[str, list[ScheduleState]]:
    by_job = defaultdict(list)
    for schedule in schedules:
        by_job[schedule.job].append(schedule)
    return by_job
