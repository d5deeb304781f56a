"""The engine counts and times each job's runs, for the metrics and to notice crash loops."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator

from sched_protocol.records import BUCKETS, Histogram, JobMeter, Problem
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import RunChange

_FINAL = ("succeeded", "failed", "cancelled", "skipped")
_LOOP_CRASHES = 3
_LOOP_SECONDS = 120.0
"""A job that crashes so many times within this long is in a crash loop."""
_FORMER_JOBS = 1000


class Metrics:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.jobs: defaultdict[str, JobMeter] = defaultdict(_new_meter)
        self._crashes: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_LOOP_CRASHES))

    def count(self, changes: Iterable[RunChange], known: Collection[str]) -> None:
        """Jobs that are no longer `known` are forgotten, once there are many."""
        if len(self.jobs) > len(known) + _FORMER_JOBS:
            for job in [job for job in self.jobs if job not in known]:
                del self.jobs[job]
                self._crashes.pop(job, None)
        for change in changes:
            if change.milestone in _FINAL:
                for job, count in Counter([run.job for run in change.runs]).items():
                    counts = self.jobs[job].runs
                    counts[change.milestone] = counts.get(change.milestone, 0) + count
            if change.outcomes:
                self._time(change)

    def problems(self) -> Iterator[Problem]:
        for job, times in self._crashes.items():
            if len(times) == _LOOP_CRASHES and times[0] > self._clock.monotonic - _LOOP_SECONDS:
                yield Problem("crash_loop", job, f"{job} keeps killing its workers.", job)

    def _time(self, change: RunChange) -> None:
        for run, outcome in zip(change.runs, change.outcomes, strict=True):
            meter = self.jobs[run.job]
            started_at = outcome.started_at
            meter.attempts[outcome.ending] = meter.attempts.get(outcome.ending, 0) + 1
            _observe(meter.duration, outcome.finished_at - started_at)
            if outcome.attempt == 1:
                _observe(meter.wait if run.schedule is None else meter.lateness, started_at - run.due_at)
            if outcome.ending == "crashed":
                self._crashes[run.job].append(self._clock.monotonic)


def _observe(histogram: Histogram, seconds: float) -> None:
    histogram.counts[bisect_left(BUCKETS, seconds)] += 1
    if seconds > 0:
        histogram.sum += seconds


def _new_meter() -> JobMeter:
    return JobMeter({}, {}, *(Histogram([0] * (len(BUCKETS) + 1), 0.0) for _ in range(3)))
