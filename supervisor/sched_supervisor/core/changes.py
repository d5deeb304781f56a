"""Cancelling, retrying and deleting runs, a piece at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from sched_protocol.errors import UnknownRun
from sched_protocol.pools import Cancel
from sched_protocol.requests import PIECE, Action, Changed, ChangeRuns

from .clock import Clock
from .intake import Intake
from .ledger import Ledger
from .model import Run
from .outcomes import CANCELLED
from .roster import Roster
from .runs import Runs
from .stages import QUEUED, TRANSITIONS, UNFINISHED, Stage

_APPLIES_TO: dict[Action, frozenset[Stage]] = {
    "cancel": UNFINISHED,
    "retry": frozenset({"failed", "undone", "cancelled"}),
    "delete": frozenset(TRANSITIONS) - {"running"},
}


class Changes:
    def __init__(
        self,
        ledger: Ledger,
        roster: Roster,
        runs: Runs,
        intake: Intake,
        clock: Clock,
        conclude: Callable[[], None],
    ) -> None:
        self._ledger, self._roster, self._runs = ledger, roster, runs
        self._intake, self._clock, self._conclude = intake, clock, conclude
        self.orders: list[Cancel] = []

    def apply(self, request: ChangeRuns) -> Changed:
        # What ended earlier in this turn must take effect before it can be retried or deleted.
        self._conclude()
        named = request.selector.ids or ()
        if missing := set(named) - {run.id for run in self._ledger.runs.get(named)}:
            raise UnknownRun.named(min(missing))
        ids, cursor = self._ledger.history.scan(request.selector, request.before, PIECE)
        runs = [run for run in self._ledger.runs.get(ids) if run.stage in _APPLIES_TO[request.action]]
        if not request.dry_run:
            {"cancel": self.cancel, "retry": self.retry, "delete": self.delete}[request.action](runs)
        return Changed(len(runs), cursor)

    def cancel(self, runs: Sequence[Run]) -> None:
        for run in runs:
            if run.stage == "running" and (worker := self._roster.holder(run.id)):
                worker.runs[run.id].cancelling = True
                self._ledger.runs.amend(run.id, cancelling=True)
                self.orders.append(Cancel(worker.id, run.id, run.attempts))
        self._runs.move([run for run in runs if run.stage in QUEUED], "cancelled", error=CANCELLED)

    def retry(self, runs: Sequence[Run]) -> None:
        """Queue them again, with their retries and crashes counted afresh."""
        ids = [run.id for run in runs]
        self._ledger.history.forgive(ids)
        blocked = self._ledger.ties.blocked(ids)
        fresh: dict[str, Any] = dict.fromkeys(("error", "result", "progress", "finished_at"))
        groups: dict[Stage, list[Run]] = {"ready": [], "waiting": []}
        for run in runs:
            groups["waiting" if run.id in blocked else "ready"].append(run)
        for stage, group in groups.items():
            self._runs.move(group, stage, due_at=self._clock.wall, cancelling=False, **fresh)
        self._intake.review(blocked)

    def delete(self, runs: Sequence[Run]) -> None:
        self.cancel(runs)
        if self._ledger.runs.census.by_stage["waiting"]:
            self._intake.abandon({run.id: "was deleted" for run in runs})
        self._ledger.runs.delete(runs)
