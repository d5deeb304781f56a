"""While a job is held back for its crashes, it kills workers only at long intervals."""

from sched_supervisor.core.core import Core
from sched_supervisor.engine import TurnResult

from .broken import require
from .disk import Disk
from .jobs import POISON
from .world import World

_SHORTEST_PAUSE = 0.25


class CrashLoop:
    def __init__(self, world: World) -> None:
        self._world = world
        self._held_by: Core | None = None
        self._running: set[tuple[int, int]] = set()
        self._started_at: dict[tuple[int, int], float] = {}
        """It has the attempts that were handed out during this hold."""
        self._fatal_starts: list[float] = []

    def check_turn(self, disk: Disk, core: Core, result: TurnResult) -> None:
        running = set(disk.read("SELECT id, attempts FROM runs WHERE stage = 'running' AND job = ?", POISON))
        held_by = core if POISON in core.limits.crash_loops.held else None
        if held_by is not self._held_by:
            self._held_by, self._started_at, self._fatal_starts = held_by, {}, []
        if held_by:
            self._started_at |= dict.fromkeys(running - self._running, self._world.monotonic)
        self._running = running
        for change in result.changes:
            for run, outcome in zip(change.runs, change.outcomes, strict=False):
                if outcome.ending == "crashed" and (at := self._started_at.pop((run.id, outcome.attempt), 0)):
                    self._check_pause(run.id, at)

    def _check_pause(self, run: int, started_at: float) -> None:
        self._world.record("crashed while held back", run)
        for other in self._fatal_starts:
            is_apart = self._world.has_lasted(_SHORTEST_PAUSE, *sorted((other, started_at)))
            require(is_apart, f"run {run} was not held back, though its job keeps killing workers")
        self._fatal_starts.append(started_at)
