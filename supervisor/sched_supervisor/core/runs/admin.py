"""Cancelling, retrying and deleting runs, a piece at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from sched_protocol.errors import UnknownRun
from sched_protocol.pool.messages import Cancel
from sched_protocol.requests import PIECE, Action, Changed, ChangeRuns
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import Fate, Run
from sched_supervisor.core.retention.pruning import fitting
from sched_supervisor.core.stages import QUEUED, TRANSITIONS, UNFINISHED, Stage
from sched_supervisor.core.state.transitions import Runs
from sched_supervisor.core.state.workers import Roster
from sched_supervisor.core.store import Ledger

from .followers import Followers
from .outcomes import CANCELLED

_APPLIES_TO: dict[Action, frozenset[Stage]] = {
    "cancel": UNFINISHED,
    "retry": frozenset({"failed", "undone", "cancelled", "abandoned"}),
    "delete": frozenset(TRANSITIONS) - {"running"},
}


class Changes:
    def __init__(
        self,
        ledger: Ledger,
        roster: Roster,
        runs: Runs,
        followers: Followers,
        clock: Clock,
        conclude: Callable[[], None],
    ) -> None:
        self._ledger, self._roster, self._runs = ledger, roster, runs
        self._followers, self._clock, self._conclude = followers, clock, conclude
        self.orders: list[Cancel] = []

    def apply(self, request: ChangeRuns) -> Changed:
        # What ended earlier in this turn must take effect before it can be retried or deleted.
        self._conclude()
        named = {run for run in request.selector.ids or () if request.before is None or run < request.before}
        if missing := named - self._ledger.runs.stages(named).keys():
            raise UnknownRun.named(min(missing))
        ids, cursor = self._ledger.history.scan(request.selector, request.before, PIECE)
        selected = self._ledger.runs.get(ids)
        runs = [run for run in selected if run.stage in _APPLIES_TO[request.action]]
        if request.action == "delete" and (count := fitting(run.size for run in reversed(runs))) < len(runs):
            runs = runs[-count:]
            cursor = runs[0].id
        if not request.dry_run:
            if request.action == "cancel":
                self._keep_cancelled(selected)
            {"cancel": self.cancel, "retry": self.retry, "delete": self.delete}[request.action](runs)
            self._conclude()
        return Changed(len(runs), cursor)

    def cancel(self, runs: Sequence[Run]) -> None:
        for run in runs:
            if run.stage == "running" and (worker := self._roster.holder(run.id)):
                worker.runs[run.id].cancelling = True
                self._ledger.runs.amend(run.id, cancelling=True)
                self.orders.append(Cancel(worker.id, run.id, run.attempts))
        queued = [run for run in runs if run.stage in QUEUED]
        self._runs.move(queued, "cancelled", error=CANCELLED, cancelling=True)

    def retry(self, runs: Sequence[Run]) -> None:
        """Queue them again, with their retries and crashes counted afresh. Their followers come back too."""
        ids, now = [run.id for run in runs], self._clock.wall
        self._ledger.history.forgive(ids)
        self._ledger.dependencies.waive_deleted(ids)
        worst = self._ledger.dependencies.worst_parents(ids)
        blocked = {run for run, (_, fate) in worst.items() if fate is not Fate.SUCCEEDED}
        free = [run for run in runs if run.id not in blocked]
        held = [run for run in runs if run.id in blocked]
        fresh: dict[str, Any] = dict.fromkeys(("error", "result", "progress", "finished_at"))
        self._runs.move(free, "ready", due_at=now, cancelling=False, **fresh)
        self._followers.announce(free)
        for run in held:
            run.due_at, run.cancelling = now, False
            self._ledger.runs.amend(run.id, due_at=now, cancelling=False)
        self._followers.review(held)

    def delete(self, runs: Sequence[Run]) -> None:
        self.cancel(runs)
        self._ledger.dependencies.announce([run.id for run in runs if run.stage != "succeeded"], Fate.DELETED)
        self._runs.delete(runs)

    def _keep_cancelled(self, runs: Sequence[Run]) -> None:
        """Those that were cancelled only because of a parent must now stay so at its retry."""
        for run in runs:
            if run.stage == "cancelled" and not run.cancelling:
                self._ledger.runs.amend(run.id, cancelling=True)
        self._runs.move([run for run in runs if run.stage == "abandoned"], "cancelled", cancelling=True)
