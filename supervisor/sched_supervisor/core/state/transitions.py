"""Every run is added, and changes its stage, through `Transitions` and nowhere else."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Unpack

from sched_protocol.pool.messages import Outcome
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import Milestone, RunChange, RunColumns, RunFields, RunRecord
from sched_supervisor.core.stages import QUEUED, STATE_OF, TRANSITIONS, UNFINISHED, Stage
from sched_supervisor.core.store import StoreProtocol

from .lanes import Lanes
from .limits import Limits
from .results import RecentResults
from .streaks import Streaks

_CHUNK = 1000
_MILESTONE_OF: dict[Stage, Milestone] = {
    "succeeded": "succeeded",
    "failed": "failed",
    "dead": "failed",
    "cancelled": "cancelled",
    "abandoned": "cancelled",
    "skipped": "skipped",
    "held": "held",
}
"""These are the stages in which a move can end or hold a run."""
_NO_COLUMNS: RunColumns = {}
_stage_of = attrgetter("stage")


class Transitions:
    def __init__(
        self, store: StoreProtocol, lanes: Lanes, limits: Limits, streaks: Streaks, clock: Clock
    ) -> None:
        self._run_store = store.runs
        self._dependencies = store.dependencies
        self._lanes = lanes
        self._limits = limits
        self._streaks = streaks
        self._clock = clock
        self.next_due = store.runs.next_due()
        """No delayed run is due before this."""
        self.next_expiry = store.runs.next_expiry()
        """No queued run expires before this."""
        self.changes: list[RunChange] = []
        self.finished: list[RunRecord] = []
        """These runs have yet to be announced to their followers and schedules."""
        self.results = RecentResults()

    def add(self, runs: Sequence[RunRecord], alike: bool = False) -> None:
        """Queue new runs. If they are `alike`, they differ in their arguments alone."""
        if not runs:
            return
        self._run_store.add(runs, self._clock.wall, alike)
        self._track(runs[:1] if alike else runs)
        self.changes.append(RunChange("queued", runs))

    def skip(self, run: RunRecord, **fields: Unpack[RunFields]) -> None:
        """Record slots that get no run."""
        fields["finished_at"] = self._clock.wall
        self._run_store.add([run], self._clock.wall)
        self._run_store.update([run.id], **fields)
        self.changes.append(RunChange("skipped", [run], fields["error"], fields["reason"]))

    def move(
        self,
        runs: Sequence[RunRecord],
        stage: Stage,
        each: RunColumns = _NO_COLUMNS,
        outcomes: Sequence[Outcome] = (),
        **same: Unpack[RunFields],
    ) -> None:
        """Take one step with these runs, which users see in one state, and store the given fields with it."""
        if not runs:
            return
        origins = set(map(_stage_of, runs))
        for origin in origins:
            _check_step(origin, stage)
        changes_state = STATE_OF[runs[0].stage] != STATE_OF[stage]
        if stage not in UNFINISHED:
            self.finished += runs
            if changes_state and "finished_at" not in each:
                same["finished_at"] = self._clock.wall
        self._run_store.move(runs, stage, same, each)
        if stage in QUEUED:
            self._track(runs)
            if outcomes or stage == "suspended":
                self._streaks.note_requeued(runs)
        elif stage == "succeeded":
            self.results.note(runs, outcomes)
        if "running" in origins:
            self._limits.release(runs)
        if stage == "running":
            self._emit_started([run for run in runs if not run.in_line])
        elif (changes_state and stage != "suspended") or stage == "held":
            milestone = _MILESTONE_OF.get(stage, "retrying" if outcomes else "queued")
            self.changes.append(RunChange(milestone, runs, same.get("error"), same.get("reason"), outcomes))
            if stage not in UNFINISHED and stage != "skipped":
                self._streaks.note_ends(runs, STATE_OF[stage], same.get("error"), same.get("reason"))

    def mark_dealt_with(self, runs: Sequence[RunRecord]) -> None:
        """Dead runs join the history. They had finished already, so nobody is told."""
        for run in runs:
            _check_step(run.stage, "failed")
        self._run_store.move(runs, "failed", {}, _NO_COLUMNS)

    def replace(self, old: RunRecord, new: RunRecord) -> None:
        """Give a queued run the arguments, options and time of a later call."""
        if new.stage != old.stage:
            _check_step(old.stage, new.stage)
        self._run_store.replace(old, new)
        self._track([new])

    def rename(self, runs: Sequence[RunRecord], job: str) -> None:
        self._run_store.rename(runs, job)
        self._track(runs)

    def delete(self, runs: Sequence[RunRecord]) -> None:
        self._dependencies.retire([run.id for run in runs if run.stage != "succeeded"])
        self._run_store.delete(runs)
        self.results.forget(runs)

    def note_started(self, runs: Iterable[RunRecord]) -> None:
        """A run that was in line in a batch counts as started only once its worker has come to it."""
        reached = [run for run in runs if run.in_line]
        for run in reached:
            run.in_line = False
        self._emit_started(reached)

    def release(self, runs: Sequence[RunRecord], **fields: Unpack[RunFields]) -> None:
        """Let waiting or held runs go on."""
        now = self._clock.wall
        due = [run for run in runs if run.due_at <= now]
        later = [run for run in runs if run.due_at > now]
        self.move(due, "ready", **fields | {"due_at": now})
        self.move(later, "delayed", **fields)

    def promote_due(self) -> None:
        if self.next_due is not None and self.next_due <= self._clock.wall:
            self.move(self._run_store.due(self._clock.wall, _CHUNK), "ready")
            self.find_next_due()

    def find_next_due(self) -> None:
        self.next_due = self._run_store.next_due()

    def find_next_expiry(self) -> None:
        self.next_expiry = self._run_store.next_expiry()

    def _emit_started(self, runs: Sequence[RunRecord]) -> None:
        if started := [run for run in runs if run.began_at is None]:  # A wake-up is no news.
            self.changes.append(RunChange("started", started))

    def _track(self, runs: Sequence[RunRecord]) -> None:
        """Have ready runs dispatched, delayed ones woken, and any cancelled at its expiry."""
        for run in runs:
            if run.expires_at is not None and not run.attempts:
                self.next_expiry = min(self.next_expiry, run.expires_at)
            if run.stage == "ready":
                self._lanes.offer(run.lane, run.rank)
            elif run.stage == "delayed" and (self.next_due is None or run.due_at < self.next_due):
                self.next_due = run.due_at


def _check_step(origin: Stage, stage: Stage) -> None:
    if stage not in TRANSITIONS[origin]:
        raise AssertionError(f"a run cannot go from {origin} to {stage}")
