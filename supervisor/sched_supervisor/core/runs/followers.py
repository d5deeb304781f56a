"""Releases, cancels and revives the runs that follow others, a piece at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from sched_protocol.errors import UnknownRun
from sched_protocol.requests import PIECE
from sched_supervisor.core.model import Fate, Run
from sched_supervisor.core.stages import UNFINISHED, Stage
from sched_supervisor.core.state.transitions import Runs
from sched_supervisor.core.store import Ledger

_FATE_OF: dict[Stage, Fate] = {
    **dict.fromkeys(UNFINISHED, Fate.UNFINISHED),
    "succeeded": Fate.SUCCEEDED,
    "skipped": Fate.SKIPPED,
    "cancelled": Fate.CANCELLED,
    "failed": Fate.FAILED,
    "abandoned": Fate.ABANDONED,
    "undone": Fate.UNDONE,
}
_ENDINGS: dict[Fate, tuple[Stage, str]] = {
    Fate.DELETED: ("cancelled", "was deleted"),
    Fate.SKIPPED: ("cancelled", "was skipped"),
    Fate.CANCELLED: ("cancelled", "was cancelled"),
    Fate.FAILED: ("cancelled", "failed"),
    Fate.ABANDONED: ("abandoned", "was cancelled"),
    Fate.UNDONE: ("abandoned", "failed"),
}
"""For each fate that stops a follower: the follower's stage, and what its error says of the parent."""


class Followers:
    """Until it starts, a follower's stage depends only on its parents' latest fates."""

    def __init__(self, ledger: Ledger, runs: Runs) -> None:
        self._ledger, self._dependencies, self._runs = ledger, ledger.dependencies, runs

    def fates(self, parents: Collection[int]) -> dict[int, Fate]:
        """Raises UnknownRun."""
        stages = self._ledger.runs.stages(parents)
        if missing := set(parents) - stages.keys():
            raise UnknownRun(f"after= names run {min(missing)}, which is not in the history")
        return {parent: _FATE_OF[stage] for parent, stage in stages.items()}

    def announce(self, parents: Iterable[Run]) -> None:
        """These runs have finished, or are queued again."""
        by_stage: defaultdict[Stage, list[int]] = defaultdict(list)
        for run in parents:
            by_stage[run.stage].append(run.id)
        for stage, ids in by_stage.items():
            self._dependencies.announce(ids, _FATE_OF[stage])
        self._dependencies.retire(by_stage["succeeded"])

    def step(self) -> int:
        """Bring a piece of what was announced to its followers. Returns how many they were."""
        ids = self._dependencies.next_followers(PIECE)
        self.review(self._ledger.runs.get(ids))
        return len(ids)

    def review(self, runs: Sequence[Run]) -> None:
        """Put each of these followers in the stage that its parents' fates call for."""
        runs = [
            run for run in runs if run.stage in ("waiting", "cancelled", "abandoned") and not run.cancelling
        ]
        worst = self._dependencies.worst_parents([run.id for run in runs])
        stopped: defaultdict[tuple[int, Fate], list[Run]] = defaultdict(list)
        revived, free = [], []
        for run in runs:
            parent, fate = worst[run.id]
            if fate in _ENDINGS:
                stopped[parent, fate].append(run)
                continue
            if run.stage != "waiting":
                revived.append(run)
            if fate is Fate.SUCCEEDED:
                free.append(run)
        for (parent, fate), group in stopped.items():
            self._stop(group, parent, fate)
        self._runs.move(revived, "waiting", error=None, finished_at=None)
        self.announce(revived)
        self._runs.release(free)

    def _stop(self, runs: list[Run], parent: int, fate: Fate) -> None:
        stage, ending = _ENDINGS[fate]
        error = f"it was to follow run {parent}, which {ending}"
        for run in runs:
            if run.stage == stage:
                self._ledger.runs.amend(run.id, error=error)
        self._runs.move([run for run in runs if run.stage not in (stage, "waiting")], stage, error=error)
        self._runs.move([run for run in runs if run.stage == "waiting"], stage, error=error)
