"""These invariants follow workflows and their steps through the store, as they come and go."""

from typing import NamedTuple

from sched_protocol.values import unpack_call
from sched_supervisor.core.core import Core
from sched_supervisor.engine import TurnResult

from .broken import require
from .disk import Disk
from .observer import Observer
from .workflows import LONGEST_WAIT, SHARED, SPECS, WORKFLOWS

_UNNOTICED_SECONDS = 3.0
"""Small steps of the clock go unnoticed, and one during an outage is known only roughly."""


class Row(NamedTuple):
    token: str
    workflow: int | None


class WorkflowRows:
    def __init__(self, disk: Disk, observer: Observer) -> None:
        self._disk = disk
        self._observer = observer
        self._world = observer.world
        self._stories = observer.stories
        self.rows: dict[int, Row] = {}
        """It has the workflows and steps that are in the store."""
        self.deleted: set[int] = set()
        """An operator has asked for that. A retry of its workflow may start such a step anew."""
        self._ids: dict[Row, int] = {}
        self._last_id = 0

    def follow(self) -> None:
        """Call this after each turn, as even one that fails may have committed."""
        query = "SELECT id, job, call, workflow FROM runs WHERE id > ? AND +job IN ? ORDER BY id"
        for run, job, call, workflow in self._disk.read(query, self._last_id, [*SPECS]):
            self._add(run, job, Row(unpack_call(call)[0][0], workflow))
        if self._disk.read("SELECT count(*) FROM runs WHERE job IN ?", [*SPECS]) != [(len(self.rows),)]:
            stages = dict(self._disk.read("SELECT id, stage FROM runs"))
            for run in sorted(self.rows.keys() - stages.keys()):
                self._remove(run, stages)

    def check_turn(self, core: Core, result: TurnResult, wait: float) -> None:
        for change in result.changes:
            for run, outcome in zip(change.runs, change.outcomes, strict=False):
                if run.job in WORKFLOWS:
                    require(outcome.ending != "gave_up", f"workflow {run.id} broke down: {outcome.error}")
                    if outcome.ending == "succeeded":
                        self._stories.check_success(outcome)
                    elif outcome.ending == "deferred":
                        self._world.record("replay found no room", run.id)
            for run in change.runs if change.milestone == "cancelled" else ():
                self._check_cleaned_up(run.id)
        for run, wake_at in self._disk.read("SELECT run, wake_at FROM workflows WHERE wake_at IS NOT NULL"):
            left = wake_at - core.clock.wall
            require(wait <= max(left, 0) + 1e-3, f"the engine sleeps past the time of workflow {run}")
            require(left <= LONGEST_WAIT + _UNNOTICED_SECONDS, f"workflow {run} is to wake too late")

    def check_end(self) -> None:
        logs = self._disk.read("SELECT run FROM workflows UNION SELECT run FROM workflow_logs")
        kept = self._disk.read("SELECT id FROM runs WHERE stage <> 'succeeded'")
        require(set(logs) <= set(kept), "a log has outlived its workflow")

    def _add(self, run: int, job: str, row: Row) -> None:
        self.rows[run] = row
        self._last_id = run
        self._world.record("workflow stored" if job in WORKFLOWS else "step stored", f"{row.token} as {run}")
        is_new = job == SHARED.name or row not in self._ids
        require(is_new, f"{row.token} was started twice")
        self._ids[row] = self._stories.stored[row.token] = run

    def _remove(self, run: int, stages: dict[int, str]) -> None:
        workflow = self.rows.pop(run).workflow
        self._world.record("deleted" if run in self.deleted else "pruned", run)
        is_needed = stages.get(workflow, "succeeded") != "succeeded"
        require(not is_needed, f"step {run} was pruned before its workflow had finished")
        if run not in self.deleted:
            seen = self._observer.runs[run]
            require(workflow or seen.cancelled or seen.endings["succeeded"], f"workflow {run} was lost")

    def _check_cleaned_up(self, run: int) -> None:
        """One that was cancelled only once has had the time for that, unless it had not begun."""
        row = self.rows.get(run)
        if row and not row.workflow and self._stories.asked_of(row.token) == {"cancel": 1}:
            has_begun = self._disk.read("SELECT 1 FROM runs WHERE id = ? AND waits > 0", run)
            is_clean = any(story.told("cleaned up") for _, story in self._stories.flows[run].replays)
            require(is_clean or not has_begun, f"workflow {run} was cancelled without its clean-up")
