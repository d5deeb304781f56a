"""Bar charts are worked out here, as the numbers and words that a template draws."""

import math
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from sched_protocol.records import RunInfo
from sched_protocol.text import plural
from sched_supervisor.formatting import between, compact, duration, local, number

from .sampler import Sampler

BARS = 60
RANGES = {"5m": 5, "1h": 60, "24h": 1440}
"""The seconds in one bar."""
_LOWEST_PERCENT = 2
_RATE_SECONDS = 10


class Bar(NamedTuple):
    value: float
    tone: str
    tip: str
    link: str = ""


class Chart(NamedTuple):
    title: str
    figure: str
    unit: str
    bars: Sequence[Bar]
    start: str
    label: Callable[[float], str] = compact
    least: float = 2
    """The scale goes at least this high."""
    end: str = "now"

    @property
    def top(self) -> float:
        """A round number, whose half is round too."""
        highest = max([self.least, *(bar.value for bar in self.bars)])
        unit = 10.0 ** math.floor(math.log10(highest))
        return next(unit * times for times in (1, 2, 4, 6, 8, 10) if unit * times >= highest)

    def columns(self) -> list[tuple[float, float, Bar]]:
        """Each bar with its left edge and height, in percent. A few bars stand at the right."""
        top = self.top
        return [
            (100 * place / BARS, max(100 * bar.value / top, _LOWEST_PERCENT) if bar.value else 0, bar)
            for place, bar in enumerate(self.bars, BARS - len(self.bars))
        ]


def activity(sampler: Sampler, span: str) -> list[Chart]:
    rates = []
    failures = []
    depths = []
    for period in sampler.periods(RANGES[span], BARS):
        at = local(period.start, "%H:%M:%S")
        rate = period.succeeded / period.seconds if period.seconds else 0
        rates.append(Bar(rate, "succeeded", f"{at}: {number(rate)} a second"))
        failures.append(Bar(period.failed, "failed", f"{at}: {number(period.failed)} failed"))
        depths.append(Bar(period.ready, "queued", f"{at}: {number(period.ready)} ready"))
    recent = sampler.periods(_RATE_SECONDS, 2)
    rate = sum(period.succeeded for period in recent) / (sum(period.seconds for period in recent) or 1)
    ready = sampler.samples[-1].ready if sampler.samples else 0
    start = f"{span} ago"
    return [
        Chart("Throughput", number(rate), "succeeded a second", rates, start, least=0.1),
        Chart("Failures", number(sum(bar.value for bar in failures)), f"in the last {span}", failures, start),
        Chart("Queue depth", number(ready), "ready to start", depths, start),
    ]


def run_times(runs: Sequence[RunInfo]) -> Chart | None:
    """Chart the finished ones among these runs, which come newest first."""
    bars = []
    for run in reversed(runs):
        if run.started_at and run.finished_at:
            took = between(run.started_at, run.finished_at)
            tip = f"Run {run.id} {run.state}: {duration(took)}"
            bars.append(Bar(took, run.state, tip, link=f"/runs/{run.id}"))
    if not bars:
        return None
    times = [bar.value for bar in bars]
    unit = f"median of {plural(len(bars), 'run')}, longest {duration(max(times))}"
    figure = duration(median(times))
    return Chart("Run time", figure, unit, bars, start="older", end="newest", label=duration, least=0.001)
