"""Workers that take a given time for each run, on the rig's clock."""

from collections import Counter
from math import inf
from typing import NamedTuple

from sched_supervisor.core.clock import Now


class Start(NamedTuple):
    at: float
    run: int
    job: str
    key: str
    seconds: float


class Load:
    """`lengths` has the seconds that a run takes, by its limit key or else by its job."""

    def __init__(self, rig, **lengths):
        self.rig, self.lengths = rig, lengths
        self.starts = []
        self._ends = {}

    @property
    def now(self):
        return self.rig.clock.monotonic

    def work(self, seconds):
        """Returns the starts of that time."""
        rig, until, first = self.rig, self.now + seconds, len(self.starts)
        while self.now < until:
            for worker, runs in rig.turn().items():
                self._begin(rig.worker(worker), runs)
            step = min(min((end for end, _ in self._ends.values()), default=inf), until) - self.now
            step = max(min(step, rig.wait()), 0) + 1e-6
            rig.clock.move_to(Now(rig.clock.wall + step, self.now + step))
            for run, (end, took) in list(self._ends.items()):
                if end <= self.now:
                    del self._ends[run]
                    rig.end(run, took=took)
        return self.starts[first:]

    def starts_before(self, run):
        """How many runs start from now until this one does."""
        first = len(self.starts)
        while run not in (ids := [start.run for start in self.starts[first:]]):
            assert len(ids) < 1000
            self.work(min(self.lengths.values()))
        return ids.index(run)

    def _begin(self, worker, runs):
        at = self.now
        for run in map(worker.runs.get, runs):
            seconds = self.lengths.get(run.limit_key) or self.lengths[run.job]
            self.starts.append(Start(at, run.id, run.job, run.limit_key, seconds))
            self._ends[run.id] = at + seconds, seconds
            at += 0 if worker.shared else seconds


def shares(starts, field):
    """The part of the workers' time that each job or key has had."""
    seconds = Counter()
    for start in starts:
        seconds[getattr(start, field)] += start.seconds
    return {name: part / seconds.total() for name, part in seconds.items()}
