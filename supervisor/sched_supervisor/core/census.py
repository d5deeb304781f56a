"""How many runs there are of each job, queue and stage, so that nobody has to count rows."""

from collections import defaultdict
from collections.abc import Collection

from sched_protocol.records import RunState

from .stages import STATE_OF, Stage


class Census:
    def __init__(self) -> None:
        self.by_job: defaultdict[str, dict[tuple[str, Stage], int]] = defaultdict(dict)
        self.by_stage: defaultdict[Stage, int] = defaultdict(int)

    def add(self, job: str, queue: str, stage: Stage, count: int) -> None:
        counts, key = self.by_job[job], (queue, stage)
        self.by_stage[stage] += count
        if total := counts.pop(key, 0) + count:
            counts[key] = total

    def count(self, job: str, stages: Collection[Stage]) -> int:
        return sum(count for (_, stage), count in self.by_job.get(job, {}).items() if stage in stages)

    def states(self, job: str | None = None) -> dict[RunState, int]:
        states = dict.fromkeys(STATE_OF.values(), 0)
        for stage, state in STATE_OF.items():
            states[state] += self.by_stage[stage] if job is None else self.count(job, (stage,))
        return states
