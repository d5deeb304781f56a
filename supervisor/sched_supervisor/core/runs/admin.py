"""The run admin cancels, retries and deletes runs, a chunk at a time."""

from collections.abc import Collection, Sequence

from sched_protocol.errors import UnknownRun
from sched_protocol.pool.messages import Cancel
from sched_protocol.requests import CHUNK, Action, Changed, ChangeRuns, Selector
from sched_supervisor.core.chunks import fitting
from sched_supervisor.core.model import ParentStatus, RunFields, RunRecord
from sched_supervisor.core.retention.pruning import DELETED_BYTES
from sched_supervisor.core.scheduling.firing import Firing
from sched_supervisor.core.stages import QUEUED, RETRYABLE, TRANSITIONS, UNFINISHED, Stage
from sched_supervisor.core.state import State

from .followers import Followers
from .outcomes import CANCELLED
from .workflow_admin import WorkflowAdmin

_APPLIES_TO: dict[Action, frozenset[Stage]] = {
    "cancel": UNFINISHED,
    "retry": RETRYABLE,
    "delete": frozenset(TRANSITIONS) - {"running"},
}


class RunAdmin:
    def __init__(self, state: State, followers: Followers, firing: Firing, workflows: WorkflowAdmin) -> None:
        self._store = state.store
        self._workers = state.workers
        self._transitions = state.transitions
        self._streaks = state.streaks
        self._clock = state.clock
        self._followers = followers
        self._firing = firing
        self._workflows = workflows
        self.commands: list[Cancel] = []

    def apply(self, request: ChangeRuns) -> Changed:
        # What ended earlier in this turn must take effect before it can be retried or deleted.
        self._followers.announce_finished()
        named = {run for run in request.selector.ids or () if request.before is None or run < request.before}
        if not request.skips_missing and (missing := named - self._store.runs.stages(named).keys()):
            raise UnknownRun.named(min(missing))
        ids, cursor = self._store.search.scan(request.selector, request.before, CHUNK)
        selected = self._store.runs.get(ids)
        runs = [run for run in selected if run.stage in _APPLIES_TO[request.action]]
        if request.action == "retry" and (request.is_by_filter or request.selector.ids is None):
            runs = self._retried_by_filter(runs, request.selector)
        elif request.action == "delete":
            runs = self._workflows.without_needed_steps(runs, going={run.id for run in runs})
            logs = self._store.workflows.get([run.id for run in runs if run.is_workflow])
            sizes = [run.size + (logs[run.id].size if run.id in logs else 0) for run in reversed(runs)]
            if (count := fitting(sizes, DELETED_BYTES)) < len(runs):
                runs = runs[-count:]
                cursor = runs[0].id
        if not request.dry_run:
            match request.action:
                case "cancel":
                    self._keep_cancelled(selected)
                    self.cancel(runs)
                case "retry":
                    self.retry(runs, request.accept_changes)
                case "delete":
                    self.delete(runs)
            self._followers.announce_finished()
        return Changed(len(runs), cursor, [run.id for run in runs] if request.dry_run else [])

    def cancel(self, runs: Sequence[RunRecord], is_forced: bool = False) -> None:
        """A workflow is asked first, so that it can clean up, unless this `is_forced`."""
        runs = self._workflows.cancel(runs, is_forced)
        for run in runs:
            if run.stage == "running" and (worker := self._workers.holder(run.id)):
                worker.runs[run.id].cancelling = True
                self.commands.append(Cancel(worker.id, run.id, run.attempts))
        self._store.runs.update([run.id for run in runs if run.stage == "running"], cancelling=True)
        self._transitions.move([run for run in runs if run.stage in QUEUED], "cancelled", **CANCELLED)

    def cancel_for_workflow(self, ids: Collection[int]) -> None:
        runs = [run for run in self._store.runs.get(ids) if run.stage in UNFINISHED]
        self.cancel(self._workflows.not_cleaning_up(runs))

    def cancel_steps(self) -> None:
        """Cancel a chunk of the steps of cancelled workflows."""
        for steps, is_forced in self._workflows.steps_to_cancel():
            self.cancel(steps, is_forced)

    def retry(
        self, runs: Sequence[RunRecord], accept_changes: bool = False, keep_delays: bool = False
    ) -> None:
        """Queue them again, with their retries and crashes counted afresh. Their followers come back too.

        With `keep_delays`, those that have never started are due no sooner than they were.
        """
        ids = [run.id for run in runs]
        now = self._clock.wall
        self._store.history.reset_endings(ids)
        self._workflows.retry(runs, accept_changes)
        self._lift_expiries([run for run in runs if run.is_expired(now)])
        self._store.dependencies.waive_deleted(ids)
        worst = self._store.dependencies.worst_parents(ids)
        blocked = {run for run, (_, status) in worst.items() if status is not ParentStatus.SUCCEEDED}
        early = {run.id for run in runs if keep_delays and not run.attempts and run.due_at > now}
        free = [run for run in runs if run.id not in blocked]
        following = [run for run in runs if run.id in blocked]
        fresh = RunFields(
            error=None, reason=None, result=None, progress=None, finished_at=None, cancelling=False
        )
        self._transitions.move([run for run in free if run.id in early], "delayed", **fresh)
        fresh["due_at"] = now
        due = [run for run in free if run.id not in early]
        in_line = self._firing.must_wait(due)
        self._transitions.move([run for run in due if run.id not in in_line], "ready", **fresh)
        self._transitions.move([run for run in due if run.id in in_line], "waiting", **fresh)
        self._followers.announce(free)
        for run in following:
            run.due_at = run.due_at if run.id in early else now
            run.cancelling = False
        self._store.runs.update([run.id for run in following], cancelling=False)
        self._store.runs.update([run.id for run in following if run.id not in early], due_at=now)
        self._followers.review(following)

    def delete(self, runs: Sequence[RunRecord]) -> None:
        self.cancel(runs, is_forced=True)
        unsuccessful = [run.id for run in runs if run.stage != "succeeded"]
        self._store.dependencies.announce(unsuccessful, ParentStatus.DELETED)
        self._transitions.delete(runs)
        self._streaks.dismiss(runs)
        self._streaks.save()  # On a full disk, a deletion is committed without the rest of a turn.

    def prune(self, ids: list[int]) -> None:
        self._followers.announce_finished()  # A run's followers must learn of its end before it goes.
        self._transitions.delete(self._store.runs.get(ids))

    def _retried_by_filter(self, runs: list[RunRecord], selector: Selector) -> list[RunRecord]:
        """Leave out the runs that are retried only by whoever names them, or their workflow."""
        # Their old arguments would run beside the newer ones, or after them.
        superseded = self._store.unique_keys.superseded([run.id for run in runs])
        runs = [run for run in runs if run.id not in superseded]
        if selector.parent is not None:
            return runs
        # A step's workflow may have made up for it, as by a refund.
        runs = [run for run in runs if not run.workflow or run.stage in ("dead", "abandoned")]
        return self._workflows.without_needed_steps(runs)

    def _lift_expiries(self, runs: Sequence[RunRecord]) -> None:
        """Whoever retries a run that is past its expiry wants it all the same."""
        for run in runs:
            run.expires_at = None
        self._store.runs.update([run.id for run in runs], expires_at=None, expires_in=None)

    def _keep_cancelled(self, runs: Sequence[RunRecord]) -> None:
        """Those that were cancelled only because of a parent must now stay so at its retry."""
        revivable = [run.id for run in runs if run.stage == "cancelled" and not run.cancelling]
        self._store.runs.update(revivable, cancelling=True)
        self._transitions.move(
            [run for run in runs if run.stage == "abandoned"], "cancelled", cancelling=True
        )
