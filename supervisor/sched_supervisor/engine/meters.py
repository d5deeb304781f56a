"""Counts and times runs, by job, for metrics."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from sched_protocol.pools import Outcome
from sched_protocol.records import BUCKETS, Histogram, JobMeter, Problem

from ..core.clock import Clock
from ..core.model import Change, Run

_FINAL = ("succeeded", "failed", "cancelled", "skipped")
_LOOP_CRASHES = 3
_LOOP_SECONDS = 120.0
_job_of = attrgetter("job")


class Meters:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.jobs: defaultdict[str, JobMeter] = defaultdict(_new_meter)
        self._crashes: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_LOOP_CRASHES))

    def count(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if change.outcomes or change.milestone in _FINAL:
                outcomes = iter(change.outcomes)
                for job, members in groupby(change.runs, _job_of):
                    runs, meter = [*members], self.jobs[job]
                    if change.milestone in _FINAL:
                        meter.runs[change.milestone] = meter.runs.get(change.milestone, 0) + len(runs)
                    self._time(meter, zip(runs, outcomes, strict=False))

    def problems(self) -> Iterator[Problem]:
        for job, times in self._crashes.items():
            if len(times) == _LOOP_CRASHES and times[0] > self._clock.monotonic - _LOOP_SECONDS:
                yield Problem("crash_loop", job, f"{job} keeps killing its workers.")

    def _time(self, meter: JobMeter, attempts: Iterable[tuple[Run, Outcome]]) -> None:
        endings, durations = meter.attempts, []
        waits: list[float] = []
        latenesses: list[float] = []
        for run, outcome in attempts:
            endings[outcome.ending] = endings.get(outcome.ending, 0) + 1
            durations.append(outcome.finished_at - outcome.started_at)
            if outcome.attempt == 1:
                (waits if run.schedule is None else latenesses).append(outcome.started_at - run.due_at)
            if outcome.ending == "crashed":
                self._crashes[run.job].append(self._clock.monotonic)
        _observe(meter.duration, durations)
        _observe(meter.wait, waits)
        _observe(meter.lateness, latenesses)


def _observe(histogram: Histogram, spans: list[float]) -> None:
    counts, total = histogram.counts, histogram.sum
    for seconds in spans:
        counts[bisect_left(BUCKETS, seconds)] += 1
        if seconds > 0:
            total += seconds
    histogram.sum = total


def _new_meter() -> JobMeter:
    return JobMeter({}, {}, *(Histogram([0] * (len(BUCKETS) + 1), 0.0) for _ in range(3)))
