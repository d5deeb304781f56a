"""The one place where a run comes to be or changes its stage."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from sched_protocol.pool.messages import Outcome
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import Change, Lane, Milestone, Run
from sched_supervisor.core.stages import STATE_OF, TRANSITIONS, UNFINISHED, Stage
from sched_supervisor.core.store import Ledger

from .lanes import Lanes

_PIECE = 1000
_MILESTONE_OF: dict[Stage, Milestone] = {
    "succeeded": "succeeded",
    "failed": "failed",
    "undone": "failed",
    "cancelled": "cancelled",
    "abandoned": "cancelled",
}
"""For the stages in which a move can end a run. A skipped run is made so, and never moved."""
_stage_of = attrgetter("stage")


class Runs:
    def __init__(self, ledger: Ledger, lanes: Lanes, clock: Clock) -> None:
        self._ledger, self._dependencies = ledger.runs, ledger.dependencies
        self._lanes, self._clock = lanes, clock
        self.next_due = ledger.runs.next_due()
        """No delayed run is due before this."""
        self.changes: list[Change] = []
        self.finished: list[Run] = []
        """Those whose dependents and schedules have yet to be told."""

    def add(self, runs: Sequence[Run], alike: bool = False) -> None:
        """Queue new runs. If they are `alike`, they differ in their arguments alone."""
        self._ledger.add(runs, self._clock.wall)
        self._track(runs[:1] if alike else runs)
        self.changes.append(Change("queued", runs))

    def skip(self, run: Run, reason: str, slots: int, last_slot: float) -> None:
        now = self._clock.wall
        self._ledger.add([run], now)
        self._ledger.amend(run.id, error=reason, finished_at=now, slots=slots, last_slot=last_slot)
        self.changes.append(Change("skipped", [run], reason))

    def move(
        self,
        runs: Sequence[Run],
        stage: Stage,
        each: Mapping[str, Sequence[Any]] = {},
        outcomes: Sequence[Outcome] = (),
        **same: Any,
    ) -> None:
        """Take one step with these runs, which users see in one state, and store the given fields with it."""
        if not runs:
            return
        origins = set(map(_stage_of, runs))
        for origin in origins:
            if stage not in TRANSITIONS[origin]:
                raise AssertionError(f"a run cannot go from {origin} to {stage}")
        is_news = STATE_OF[runs[0].stage] != STATE_OF[stage]
        if stage not in UNFINISHED:
            self.finished += runs
            if is_news and "finished_at" not in each:
                same["finished_at"] = self._clock.wall
        self._ledger.move(runs, stage, same, each)
        if stage in ("ready", "delayed"):
            self._track(runs)
        if "running" in origins and self._lanes.held:
            for gate in {(run.job, run.limit_key) for run in runs}:
                self._lanes.reopen(gate)
        if stage == "running":
            self._tell_started([run for run in runs if not run.in_line])
        elif is_news:
            milestone = _MILESTONE_OF.get(stage, "retrying" if outcomes else "queued")
            self.changes.append(Change(milestone, runs, same.get("error"), outcomes))

    def rename(self, runs: Sequence[Run], job: str) -> None:
        self._ledger.rename(runs, job)
        self._track(runs)

    def delete(self, runs: Sequence[Run]) -> None:
        self._dependencies.retire([run.id for run in runs if run.stage != "succeeded"])
        self._ledger.delete(runs)

    def note_started(self, runs: Iterable[Run]) -> None:
        """A run that was in line in a batch counts as started only once its worker has come to it."""
        reached = [run for run in runs if run.in_line]
        for run in reached:
            run.in_line = False
        self._tell_started(reached)

    def release(self, runs: Sequence[Run]) -> None:
        """Let waiting runs go on."""
        now = self._clock.wall
        due, later = [run for run in runs if run.due_at <= now], [run for run in runs if run.due_at > now]
        self.move(due, "ready", due_at=now)
        self.move(later, "delayed")

    def promote_due(self) -> None:
        if self.next_due is not None and self.next_due <= self._clock.wall:
            self.move(self._ledger.due(self._clock.wall, _PIECE), "ready")
            self.find_next_due()

    def find_next_due(self) -> None:
        self.next_due = self._ledger.next_due()

    def _tell_started(self, runs: Sequence[Run]) -> None:
        if runs:
            self.changes.append(Change("started", runs))

    def _track(self, runs: Sequence[Run]) -> None:
        """Have ready runs dispatched, and delayed ones woken."""
        for run in runs:
            if run.stage == "ready":
                self._lanes.offer(Lane(run.job, run.queue, run.limit_key, run.alone), (-run.priority, run.id))
            elif run.stage == "delayed" and (self.next_due is None or run.due_at < self.next_due):
                self.next_due = run.due_at
