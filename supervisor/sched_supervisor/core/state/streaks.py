"""A streak is trouble that has gone on since a schedule, or a job's enqueued runs, last did well."""

from collections.abc import Iterable, Sequence

from sched_protocol.records import Reason, RunState
from sched_protocol.text import clip
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import CODE_SCHEDULE, LastRun, RunRecord, Streak, StreakKey, StreakKind
from sched_supervisor.core.store import StoreProtocol

from .catalog import Catalog

NO_RUN = 0
_CAUSE_CHARACTERS = 300
_KINDS: tuple[StreakKind, ...] = ("failing", "missed", "starved")


class Streaks:
    """Only those that go on are kept, so a schedule that is well takes no memory."""

    def __init__(self, store: StoreProtocol, catalog: Catalog, clock: Clock) -> None:
        self._store = store
        self._catalog = catalog
        self._clock = clock
        self.by_job: dict[str, dict[StreakKind, dict[str | None, Streak]]] = {}
        """The streaks of each kind go by their schedules' names, oldest first."""
        self._unsaved: set[StreakKey] = set()
        self._begun: set[StreakKey] = set()
        self._last_runs: dict[tuple[str, str], LastRun] = {}
        for streak in store.streaks.all():
            self._keep(streak)

    def get(self, job: str, kind: StreakKind, schedule: str | None) -> Streak | None:
        return self.of(job, kind).get(schedule)

    def of(self, job: str, kind: StreakKind) -> dict[str | None, Streak]:
        return self.by_job.get(job, {}).get(kind, {})

    def note_ends(
        self, runs: Sequence[RunRecord], state: RunState, error: str | None, reason: Reason | None
    ) -> None:
        if state == "succeeded":  # Most successes end no streak, and are no schedule's last run.
            runs = [run for run in runs if run.schedule is not None or run.job in self.by_job]
        now = self._clock.wall
        for run in runs:
            schedule = self._schedule_of(run)
            if run.schedule is not None:
                self._last_runs[run.job, run.schedule] = LastRun(run.id, state, now)
                self._note_unblocked(run)
            elif schedule is not None and self._changes_failures(run.job, schedule, state):
                self._last_runs[run.job, schedule] = LastRun(run.id, state, now)
            if state == "succeeded":
                # The job may have had no schedule yet when the same call failed.
                self.forget(run.job, {schedule, run.schedule}, ["failing", "missed"])
            elif state == "failed":
                self.extend((run.job, "failing", schedule), now, 1, run.id, error or "")
            elif reason == "expired" and run.scheduled_for is not None and self._is_missed(run):
                self.extend((run.job, "missed", schedule), run.scheduled_for, 1, run.id, error)

    def note_requeued(self, runs: Sequence[RunRecord]) -> None:
        """They have had a worker, so their next wait for one is judged afresh."""
        for run in runs:
            if (starved := self.get(run.job, "starved", run.schedule)) and starved.run == run.id:
                self._end(starved.key)

    def extend(self, key: StreakKey, since: float, count: int, run: int, cause: str | None = None) -> None:
        if (streak := self.get(*key)) is None:
            streak = self._keep(Streak(*key, since, 0, run, None))
            self._begun.add(key)
        streak.since = min(streak.since, since)  # The clock may have been set back.
        streak.count += count
        streak.run = run
        streak.cause = cause and clip(cause, _CAUSE_CHARACTERS)
        self._unsaved.add(key)

    def dismiss(self, deleted: Iterable[RunRecord]) -> None:
        """Whoever deletes the latest run of a streak has dealt with it."""
        for run in deleted:
            for kind, streaks in [*self.by_job.get(run.job, {}).items()]:
                # It is no longer known whether it had arguments, so both of its places are tried.
                for schedule in {run.schedule, run.schedule or CODE_SCHEDULE}:
                    if (streak := streaks.get(schedule)) and streak.run == run.id:
                        self._end((run.job, kind, schedule))

    def forget(self, job: str, schedules: Iterable[str | None], kinds: Iterable[StreakKind] = _KINDS) -> None:
        for schedule in schedules:
            for kind in kinds:
                self._end((job, kind, schedule))

    def rename(self, old: str, new: str) -> None:
        for streak in [streak for kind in _KINDS for streak in self.of(old, kind).values()]:
            self._end(streak.key)
            if not self.get(new, streak.kind, streak.schedule):
                self.extend(
                    (new, streak.kind, streak.schedule), streak.since, streak.count, streak.run, streak.cause
                )

    def save(self) -> None:
        if self._last_runs:
            self._store.schedules.set_last_runs(self._last_runs)
            self._last_runs = {}
        if not self._unsaved:
            return
        # A run can outlive its schedule, and nothing would ever end its streak.
        known = self._store.schedules.existing(
            {(job, name) for job, _, name in self._begun if name is not None}
        )
        for job, kind, name in self._begun:
            if name is not None and (job, name) not in known:
                self._end((job, kind, name))
        streaks = [streak for key in self._unsaved if (streak := self.get(*key))]
        self._store.streaks.replace(self._unsaved, streaks)
        self._unsaved = set()
        self._begun = set()

    def _changes_failures(self, job: str, schedule: str, state: RunState) -> bool:
        return state == "failed" or (state == "succeeded" and schedule in self.of(job, "failing"))

    def _is_missed(self, expired: RunRecord) -> bool:
        """A pause is deliberate, and so is the loss of a run whose time ran out in one."""
        return expired.schedule is not None and (expired.expires_at or 0) > self._catalog.unpaused_since(
            expired
        )

    def _note_unblocked(self, run: RunRecord) -> None:
        """The count of lost slots goes on from run to run, until one of them has cost none."""
        if (starved := self.get(run.job, "starved", run.schedule)) and starved.run == run.id:
            self.extend(starved.key, starved.since, 0, NO_RUN)
        elif starved and starved.run == NO_RUN:
            self._end(starved.key)

    def _schedule_of(self, run: RunRecord) -> str | None:
        """A run by hand, with no arguments, is the very call that the schedule in the code makes."""
        if run.schedule is None and not run.has_arguments and self._catalog.spec(run.job).schedule:
            return CODE_SCHEDULE
        return run.schedule

    def _keep(self, streak: Streak) -> Streak:
        self.by_job.setdefault(streak.job, {}).setdefault(streak.kind, {})[streak.schedule] = streak
        return streak

    def _end(self, key: StreakKey) -> None:
        job, kind, schedule = key
        if self.of(job, kind).pop(schedule, None):
            self._unsaved.add(key)
            if not any(self.by_job[job].values()):
                del self.by_job[job]
