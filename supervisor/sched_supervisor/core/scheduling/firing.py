"""Firing turns the due slots of one schedule into runs, or into entries in the history that say why not."""

from collections.abc import Collection, Iterable, Sequence
from math import inf

from msgspec.structs import replace

from sched_protocol.jobs import JobSpec
from sched_protocol.records import MISSED_WHILE_AWAY, Reason
from sched_protocol.schedules import UnknownHolidays
from sched_protocol.values import pack_meta
from sched_supervisor.core.model import UNSTORED, RunRecord, ScheduleState
from sched_supervisor.core.stages import QUEUED, UNFINISHED, Stage
from sched_supervisor.core.state import State
from sched_supervisor.core.store import OLDEST_RUNS

from .slots import DueSlotsCache, MissedSlots, delay_of, missed_until

_AT_ONCE = {"skip": 1, "queue": 2}
"""How many unfinished runs a schedule may have, by its `overlap`. With "allow" there is no limit."""


class Firing:
    """This applies `overlap` and jitter.

    Jitter may have made the last run late. So a slot that would overlap gets an extra place in line, and is
    skipped only if that run outlasts the slot's own jitter.

    A backfill takes none of the places. Its runs and those of the slots that fall due take turns.
    """

    def __init__(self, state: State) -> None:
        self._store = state.store
        self._schedules = state.store.schedules
        self._catalog = state.catalog
        self._workers = state.workers
        self._transitions = state.transitions
        self._streaks = state.streaks
        self._clock = state.clock
        self._skip_errors: dict[int, str] = {}
        """These are the errors of the skipped runs that the schedules at hand may extend."""
        self._retry_errors: dict[int, str] = {}
        """These are the errors of the retries that their slots may replace."""

    def fire(
        self, spec: JobSpec, schedule: ScheduleState, unfinished: list[RunRecord], cache: DueSlotsCache
    ) -> list[RunRecord]:
        """Returns the runs that have yet to be added. At UnknownHolidays, the schedule has not moved."""
        first = schedule.next_at
        assert first is not None
        schedule.seen_at = self._clock.wall
        try:
            due = cache.due(spec, schedule, first)
        except UnknownHolidays:
            raise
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
        if spec.overlap == "allow":
            unfinished = _without_backfill(unfinished)
        if due.slots and unfinished:
            unfinished = self._replace_retries(unfinished)
        new_runs = []
        held = next((run for run in unfinished if run.stage == "held"), None)
        # A run that was held after an edit still has the old arguments.
        if held and (held.call or self._store.runs.call_of(held.id)) != schedule.call:
            self.cancel_held(spec.name, [schedule.name], "schedule_edited")
            unfinished = self.unfinished(spec.name, [schedule.name]).get(schedule.name, [])
            held = None
        jitter = schedule.rule.longest_delay if schedule.rule else 0
        places = _AT_ONCE.get(spec.overlap, inf) + bool(jitter)
        places += sum(run.backfill for run in unfinished)
        for slot, following in zip(due.slots, [*due.slots[1:], due.next_at], strict=False):
            if held:
                detail = f"run {held.id} is held, as its arguments do not fit the job's code"
                self._skip(spec, schedule, MissedSlots(slot, slot, 1, "arguments_do_not_fit", detail))
            elif due.catching_up or len(unfinished) < places:
                must_wait = unfinished and spec.overlap != "allow"
                run = _run_for(spec, schedule, slot, "waiting" if must_wait else "ready")
                if jitter and not (must_wait and due.catching_up):
                    self._delay(run, delay_of(schedule, slot, following, jitter))
                new_runs.append(run)
                unfinished.append(run)
                schedule.skip = None
            else:
                self._transitions.add(new_runs)  # The error names the run, which therefore needs its id.
                new_runs = []
                self._skip_overlap(spec, schedule, slot, min(unfinished, key=_is_waiting))
        return new_runs

    def make_up(self, spec: JobSpec, schedule: ScheduleState, slots: list[float]) -> list[RunRecord]:
        """Queue runs for past slots, which line up as those of a catch-up do."""
        # An expiry counts from the slot, and would cancel them all.
        runs = [
            replace(_run_for(spec, schedule, slot, "waiting"), expires_at=None, backfill=True)
            for slot in slots
        ]
        if spec.overlap == "allow":
            free = runs
        else:
            free = [] if self.unfinished(spec.name, [schedule.name]) else runs[:1]
        for run in free:
            run.stage, run.due_at = "ready", self._clock.wall
        self._transitions.add(runs)
        return runs

    def must_wait(self, retried: Sequence[RunRecord]) -> set[int]:
        """Which of these runs, about to be queued again, go behind another of their schedule."""
        lines: dict[str, dict[str, list[int]]] = {}
        for run in retried:
            if run.schedule is not None and self._catalog.spec(run.job).overlap != "allow":
                lines.setdefault(run.job, {}).setdefault(run.schedule, []).append(run.id)
        waiting: set[int] = set()
        for job, of_job in lines.items():
            busy = self.unfinished(job, of_job)
            for name, ids in of_job.items():
                waiting.update(ids if name in busy else ids[1:])
        return waiting

    def release(self, job: str, finished: dict[str, RunRecord]) -> None:
        """Let go the runs that waited for these, which are given by the names of their schedules."""
        spec = self._catalog.spec(job)
        lines = self.unfinished(job, finished)
        if spec.overlap == "allow":  # They lined up before a deploy.
            self._transitions.release([run for runs in lines.values() for run in runs if _is_waiting(run)])
            return
        lines = {name: runs for name, runs in lines.items() if all(map(_is_waiting, runs))}
        # Only a run with jitter gets the extra place. It is due after its slot, by no more than the jitter.
        place = _AT_ONCE[spec.overlap]
        extras = {
            name: run
            for name, runs in lines.items()
            for run in _without_backfill(runs)[place - 1 : place]
            if run.due_at != run.scheduled_for and not (run.attempts or finished[name].backfill)
        }
        for schedule in self._schedules.get(job, extras):
            run = extras[schedule.name]
            slot = run.scheduled_for or 0
            if schedule.rule and run.due_at <= slot + schedule.rule.longest_delay < self._clock.wall:
                missed = _overlap(spec, slot, finished[schedule.name].id)
                self._transitions.move(
                    [run], "skipped", error=missed.error, reason="overlap", slots=1, last_slot=slot
                )
                lines[schedule.name].remove(run)
        self._transitions.release(
            [_next_in_line(runs, finished[name]) for name, runs in lines.items() if runs]
        )

    def cancel_held(self, job: str, names: list[str], reason: Reason) -> None:
        """Their arguments are no longer the schedule's, and would hold it for ever."""
        if self._store.runs.counts.count(job, {"held"}):
            lines = self.unfinished(job, names)
            runs = [run for line in lines.values() for run in line]
            error = "its arguments did not fit, and its schedule has since been changed or removed"
            outdated = {run.schedule or "" for run in runs if run.stage == "held"}
            if any(len(lines[name]) >= OLDEST_RUNS for name in outdated):  # There may be more behind those.
                runs = self._store.runs.open_slots(job)
            queued = [run for run in runs if run.schedule in outdated and run.stage in QUEUED]
            self._transitions.move(queued, "cancelled", error=error, reason=reason, cancelling=True)

    def skip_overdue(self, spec: JobSpec, schedule: ScheduleState, reason: Reason) -> None:
        if missed := missed_until(schedule, self._clock.wall, reason, spec.missed):
            self.load_skips([schedule])
            self._skip(spec, schedule, missed)

    def load_skips(self, schedules: Iterable[ScheduleState]) -> None:
        self._skip_errors = self._store.history.skip_errors([each.skip for each in schedules if each.skip])

    def load_retries(self, lines: Iterable[list[RunRecord]]) -> None:
        retries = [run.id for line in lines for run in line if _awaits_retry(run)]
        self._retry_errors = {run.id: run.error or "" for run in self._store.history.describe(retries)}

    def unfinished(self, job: str, names: Collection[str]) -> dict[str, list[RunRecord]]:
        unfinished: dict[str, list[RunRecord]] = {}
        if names and self._store.runs.counts.count(job, UNFINISHED):
            for run in self._store.runs.unfinished_of(job, names):
                unfinished.setdefault(run.schedule or "", []).append(run)
        return unfinished

    def _delay(self, run: RunRecord, seconds: float) -> None:
        run.due_at += seconds
        if run.expires_at is not None:
            run.expires_at += seconds
        if run.stage == "ready" and run.due_at > self._clock.wall:
            run.stage = "delayed"

    def _replace_retries(self, unfinished: list[RunRecord]) -> list[RunRecord]:
        """Each fails with the error of its last attempt."""
        for run in filter(_awaits_retry, unfinished):
            self._transitions.move([run], "failed", error=self._retry_errors[run.id])
            self._catalog.note_finish(run.job, "failed", self._clock.wall)
        return [run for run in unfinished if run.stage in UNFINISHED]

    def _skip_overlap(self, spec: JobSpec, schedule: ScheduleState, slot: float, previous: RunRecord) -> None:
        if worker := self._workers.holder(previous.id):
            worker.runs[previous.id].blocked_slots += 1
        elif previous.stage == "ready":
            self._streaks.extend((spec.name, "starved", schedule.name), self._clock.wall, 1, previous.id)
        self._skip(spec, schedule, _overlap(spec, slot, previous.id))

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
        if missed.reason in MISSED_WHILE_AWAY:
            self._streaks.extend(
                (spec.name, "missed", schedule.name), missed.first, missed.slots, schedule.skip, error
            )


def _is_waiting(run: RunRecord) -> bool:
    return run.stage == "waiting"


def _awaits_retry(run: RunRecord) -> bool:
    return run.stage == "delayed" and run.attempts > 0


def _without_backfill(runs: list[RunRecord]) -> list[RunRecord]:
    return [run for run in runs if not run.backfill]


def _next_in_line(line: list[RunRecord], finished: RunRecord) -> RunRecord:
    """The oldest goes next, but a slot waits for one run of a backfill at most."""
    return min(line, key=lambda run: run.backfill and finished.backfill)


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


def _overlap(spec: JobSpec, slot: float, previous: int) -> MissedSlots:
    return MissedSlots(
        slot, slot, 1, "overlap", f'run {previous} had not finished (overlap="{spec.overlap}")'
    )
