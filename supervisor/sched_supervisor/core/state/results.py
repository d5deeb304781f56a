"""The newest results are kept in memory, as a client that waits for one asks just as its run ends."""

from collections.abc import Sequence

from sched_protocol.pool.messages import Outcome
from sched_protocol.requests import Success
from sched_supervisor.core.model import RunRecord

_MOST_RUNS = 128
_MOST_BYTES = 16 * 1024
"""The result of a larger run is read from the store."""


class RecentResults:
    def __init__(self) -> None:
        self.by_run: dict[int, Success] = {}

    def note(self, runs: Sequence[RunRecord], outcomes: Sequence[Outcome]) -> None:
        """These runs have succeeded. A large batch is left out, so that a backlog pays nothing."""
        if len(runs) > _MOST_RUNS // 8:
            return
        if len(self.by_run) > _MOST_RUNS:
            self.by_run = dict([*self.by_run.items()][_MOST_RUNS // 2 :])
        for run, outcome in zip(runs, outcomes, strict=True):
            if run.size <= _MOST_BYTES:
                self.by_run[run.id] = Success(run.id, run.job, outcome.result, outcome.error)

    def forget(self, runs: Sequence[RunRecord]) -> None:
        for run in runs if self.by_run else ():
            self.by_run.pop(run.id, None)
