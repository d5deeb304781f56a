"""The run counts say how many runs each job, queue and stage has, so that nobody has to count rows."""

from collections import defaultdict
from collections.abc import Collection

from sched_protocol.records import RunState

from .stages import PRUNABLE, STATE_OF, Stage

ROW_BYTES = 200
"""A finished run takes about this much in the store, beside its `size`."""


class RunCounts:
    def __init__(self) -> None:
        self.by_job: defaultdict[str, dict[tuple[str, Stage], int]] = defaultdict(dict)
        self.by_stage: defaultdict[Stage, int] = defaultdict(int)
        self._by_job_and_stage: dict[tuple[str, Stage], int] = {}
        """A job may have very many queues, so its totals are kept too."""
        self.sizes: dict[tuple[str, str, Stage], int] = {}
        """The sum of the runs' sizes by job, queue and stage, for the stages that can be pruned."""
        self.history_bytes = 0
        """All the runs in those stages take this many bytes."""

    def add(self, job: str, queue: str, stage: Stage, count: int, size: int) -> None:
        counts = self.by_job[job]
        key = (queue, stage)
        self.by_stage[stage] += count
        if total := counts.pop(key, 0) + count:
            counts[key] = total
        if total := self._by_job_and_stage.pop((job, stage), 0) + count:
            self._by_job_and_stage[job, stage] = total
        if stage in PRUNABLE:
            self.history_bytes += count * ROW_BYTES + size
            if total := self.sizes.pop((job, queue, stage), 0) + size:
                self.sizes[job, queue, stage] = total

    def clear(self) -> None:
        self.by_job.clear()
        self.by_stage.clear()
        self._by_job_and_stage.clear()
        self.sizes.clear()
        self.history_bytes = 0

    def count(self, job: str, stages: Collection[Stage]) -> int:
        return sum([self._by_job_and_stage.get((job, stage), 0) for stage in stages])

    def history_bytes_of(self, job: str) -> int:
        sizes = (self.sizes.get((job, *group), 0) for group in self.by_job.get(job, ()))
        return self.count(job, PRUNABLE) * ROW_BYTES + sum(sizes)

    def states(self, job: str | None = None) -> dict[RunState, int]:
        states = dict.fromkeys(STATE_OF.values(), 0)
        for stage, state in STATE_OF.items():
            states[state] += self.by_stage[stage] if job is None else self.count(job, (stage,))
        return states
