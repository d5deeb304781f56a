"""The sampler keeps a day of the supervisor's counters, for the overview's charts."""

import asyncio
import time
from bisect import bisect_left
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from sched_jobs import AsyncClient
from sched_protocol.durations import DAY, MINUTE
from sched_protocol.errors import SchedError

_SHORTEST_PAUSE = 2.0
_LONGEST_PAUSE = 10.0
_IDLE_PER_BUSY = 50
"""With very many jobs a sample is costly, and is taken less often."""
_at = attrgetter("at")


class Sample(NamedTuple):
    at: float
    succeeded: int
    failed: int
    ready: int


class Period(NamedTuple):
    start: float
    seconds: float
    """How much of the period was observed."""
    succeeded: float
    failed: float
    ready: int
    """The most ready runs that were seen in it."""


class Sampler:
    def __init__(self) -> None:
        self.samples: list[Sample] = []

    async def follow(self, client: AsyncClient) -> None:
        while True:
            began = time.monotonic()
            with suppress(SchedError):  # the pages say so, and the charts bridge the gap
                if not self.samples:
                    # The supervisor starts just before this process, and its first runs belong in the charts.
                    started_at = (await client.status()).started_at.timestamp()
                    if time.time() - started_at < MINUTE:
                        self.add(Sample(started_at, succeeded=0, failed=0, ready=0))
                meters = (await client.meters()).values()
                ready = sum(queue.ready for queue in await client.queues())
                succeeded = sum(meter.runs.get("succeeded", 0) for meter in meters)
                failed = sum(meter.runs.get("failed", 0) for meter in meters)
                self.add(Sample(time.time(), succeeded, failed, ready))
            took = time.monotonic() - began
            await asyncio.sleep(min(max(_SHORTEST_PAUSE, _IDLE_PER_BUSY * took), _LONGEST_PAUSE))

    def add(self, sample: Sample) -> None:
        samples = self.samples
        if samples and (sample.succeeded < samples[-1].succeeded or sample.failed < samples[-1].failed):
            samples.clear()  # the counters have started again
        del samples[bisect_left(samples, sample.at, key=_at) :]  # none, unless the clock was set back
        del samples[: bisect_left(samples, sample.at - DAY, key=_at)]
        samples.append(sample)

    def periods(self, step: float, count: int) -> list[Period]:
        """The last `count` periods, on fixed boundaries, so that a bar keeps its height as it moves left."""
        last = self.samples[-1].at // step if self.samples else time.time() // step
        return [self._period((last - back) * step, step) for back in reversed(range(count))]

    def _period(self, start: float, step: float) -> Period:
        samples = self.samples
        end = start + step
        first = bisect_left(samples, start, key=_at)
        last = bisect_left(samples, end, key=_at)
        seconds = succeeded = failed = 0.0
        for index in range(max(first, 1), min(last + 1, len(samples))):
            earlier = samples[index - 1]
            later = samples[index]
            overlap = min(later.at, end) - max(earlier.at, start)
            seconds += overlap
            share = overlap / (later.at - earlier.at)
            succeeded += share * (later.succeeded - earlier.succeeded)
            failed += (later.failed - earlier.failed) * (index < last)  # whole runs, as they are shown
        ready = max((sample.ready for sample in samples[first:last] or samples[:first][-1:]), default=0)
        return Period(start, seconds, succeeded, failed, ready)
