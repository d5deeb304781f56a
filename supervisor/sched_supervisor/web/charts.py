"""Bar charts are worked out here, as the numbers and words that a template draws."""

import math
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from sched_protocol.durations import DAY, HOUR, MINUTE
from sched_protocol.records import Activity, RunInfo
from sched_protocol.text import plural
from sched_supervisor.formatting import between, compact, duration, local, number

from .gaps import Band, bands, find_gaps

BARS = 60
_LOWEST_PERCENT = 2
_RATE_UNITS = {"a second": 1, "a minute": MINUTE, "an hour": HOUR, "a day": DAY}


class Bar(NamedTuple):
    value: float
    tone: str
    tip: str
    run: int | None = None


class Chart(NamedTuple):
    title: str
    figure: str
    unit: str
    bars: Sequence[Bar]
    extent: Sequence[str]
    """The words under it, from left to right."""
    bands: Sequence[Band] = ()
    label: Callable[[float], str] = compact
    least: float = 2
    """The scale goes at least this high."""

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


def period_form(activity: Activity) -> str:
    """The format that tells the starts of the periods apart."""
    return "%H:%M:%S" if activity.step < MINUTE else "%H:%M" if activity.step == MINUTE else "%a %d %H:%M"


def of_activity(activity: Activity, span: str, ready: int) -> list[Chart]:
    periods = activity.periods
    times = [local(period.start, period_form(activity)) for period in periods]
    start = periods[0].start.timestamp()
    gaps = find_gaps(activity)
    shaded = bands(gaps, lambda instant: (instant - start) / (activity.step * BARS))
    extent = times[0], f"{duration(activity.step)} a bar", "now"

    def chart(title: str, figure: int, unit: str, field: str, tone: str) -> Chart:
        values = [getattr(period, field) for period in periods]
        bars = [Bar(n, tone, f"{at}: {n:,} {field}") for at, n in zip(times, values, strict=True)]
        return Chart(title, number(figure), unit, bars, extent, shaded)

    served = sum(period.seconds for period in periods)
    is_whole = all(gap.kind == "down" for gap in gaps)
    within = f"in the last {span}" if is_whole else f"in the {duration(int(served))} with data"
    succeeded = sum(period.succeeded for period in periods)
    rate = f", {_rate(succeeded / served)}" if succeeded and served else ""
    return [
        chart(f"Throughput{rate}", succeeded, f"succeeded {within}", "succeeded", "succeeded"),
        chart("Failures", sum(period.failed for period in periods), within, "failed", "failed"),
        chart("Queue depth", ready, "ready to start", "ready", "queued"),
    ]


def run_times(runs: Sequence[RunInfo]) -> Chart | None:
    """Chart the finished ones among these runs, which come newest first."""
    bars = []
    for run in reversed(runs):
        if run.started_at and run.finished_at:
            took = between(run.started_at, run.finished_at)
            bars.append(Bar(took, run.state, f"Run {run.id} {run.state}: {duration(took)}", run.id))
    if not bars:
        return None
    times = [bar.value for bar in bars]
    unit = f"median of {plural(len(bars), 'run')}, longest {duration(max(times))}"
    figure = duration(median(times))
    return Chart("Run time", figure, unit, bars, ("older", "newest"), label=duration, least=0.001)


def _rate(per_second: float) -> str:
    """The rate in the shortest unit of time that has a whole run."""
    unit = next((unit for unit, seconds in _RATE_UNITS.items() if per_second * seconds >= 1), "a day")
    return f"{number(per_second * _RATE_UNITS[unit])} {unit}"
