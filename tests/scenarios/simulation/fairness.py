"""Nothing runnable starves: while a lane waits, no other lane gets much more time than that one owes."""

from collections import Counter, defaultdict
from typing import NamedTuple

from sched_supervisor.core.core import Core
from sched_supervisor.core.state.shares import QUEUE_SHARE, SLOTS_FIRST_SECONDS, SLOTS_FIRST_TAKES
from sched_supervisor.engine import TurnResult

from .broken import require
from .disk import Disk
from .world import World

_SLACK_SECONDS = 0.2
"""It covers the batches that a lane gets in its own right."""


class Lane(NamedTuple):
    job: str
    queue: str
    key: str
    alone: bool
    is_slot: bool
    priority: int


class Fairness:
    def __init__(self, world: World) -> None:
        self._world = world
        self._follow(None)

    def _follow(self, core: Core | None) -> None:
        """A new core knows nothing of who has had what."""
        self._core = core
        self._attempts: Counter[Lane] = Counter()
        self._longest: defaultdict[str, float] = defaultdict(lambda: 0.008)
        self._passed: dict[Lane, defaultdict[Lane, list[float]]] = {}
        """For each lane since it was last served, how long the attempts took that went before it, by lane."""
        self._running: dict[tuple[int, int], list[tuple[Lane, Lane, list[float]]]] = {}

    def check_turn(self, disk: Disk, core: Core, result: TurnResult) -> None:
        if core is not self._core:
            self._follow(core)
        for change in result.changes:
            for run, outcome in zip(change.runs, change.outcomes, strict=False):
                self._end(run.job, (run.id, outcome.attempt), outcome.finished_at - outcome.started_at)
        rows = disk.read(
            "SELECT id, attempts, worker, stage, job, queue, limit_key, alone, schedule IS NOT NULL,"
            " -sort_priority FROM runs WHERE stage IN ('ready', 'running')"
        )
        running = {(row[0], row[1]): (row[2], Lane(*row[4:])) for row in rows if row[3] == "running"}
        started = [(attempt, *running[attempt]) for attempt in running if attempt not in self._running]
        self._attempts.update(lane for _, _, lane in started)
        served = {lane for _, _, lane in started}
        waiting = sorted({Lane(*row[4:]) for row in rows if row[3] == "ready"} - served)
        self._passed = {lane: self._passed.get(lane) or defaultdict(list) for lane in waiting}
        self._running = {attempt: self._running.get(attempt, []) for attempt in running}
        for attempt, worker, rival in started:
            for lane in waiting:
                if self._could_have_gone(lane, rival, worker):
                    self._running[attempt].append((lane, rival, self._passed[lane][rival]))

    def _could_have_gone(self, lane: Lane, rival: Lane, worker_id: str) -> bool:
        core = self._core
        worker = core.workers.by_id[worker_id]
        gates = [{bound.gate for bound in core.limits.bounds(each.job, each.key)} for each in (lane, rival)]
        return (
            lane.priority >= rival.priority
            and gates[0] <= gates[1]
            and not core.catalog.paused(lane.job, lane.queue)
            and worker in core.workers.able(lane.job, lane.queue)
            and (not worker.shared or (core.catalog.spec(lane.job).sharing == "async" and not lane.alone))
        )

    def _end(self, job: str, attempt: tuple[int, int], seconds: float) -> None:
        self._longest[job] = max(self._longest[job], seconds)
        for lane, rival, passed in self._running.get(attempt, ()):
            self._world.happened["passed over"] += 1
            passed.append(seconds)
            # The longest are left out, as nobody knew their length when they were handed out.
            taken = sum(sorted(passed)[:-SLOTS_FIRST_TAKES])
            require(taken <= self._owed(lane, rival) + _SLACK_SECONDS, f"{lane} starves behind {rival}")

    def _owed(self, lane: Lane, rival: Lane) -> float:
        """The most that the lane can owe its rival, going by all that it, its job or its side has had."""
        if rival.is_slot and not lane.is_slot:
            return SLOTS_FIRST_SECONDS + self._had(lambda each: not each.is_slot) / QUEUE_SHARE
        if lane.is_slot and not rival.is_slot:
            return self._had(lambda each: each.is_slot) * QUEUE_SHARE + self._had(
                lambda each: each.job == lane.job
            )
        if (lane.job, lane.alone) == (rival.job, rival.alone):
            return self._had(lambda each: each[:-1] == lane[:-1])
        return self._had(lambda each: each.job == lane.job)

    def _had(self, is_counted) -> float:
        return sum(
            count * self._longest[lane.job] for lane, count in self._attempts.items() if is_counted(lane)
        )
