"""A row of the report: what is compared, the bars that it should clear, and how it did."""

import math
import statistics
from dataclasses import dataclass

from benchmark.trials import Trial


@dataclass(frozen=True)
class Metric:
    key: str  # among a trial's figures
    unit: str
    higher_is_better: bool = False


RATE = Metric("per_second", "runs/s", higher_is_better=True)
P50 = Metric("p50_ms", "ms")
P99 = Metric("p99_ms", "ms")
DURATION = Metric("ms", "ms")
MEMORY = Metric("mib", "MiB")
CPU = Metric("cpu_percent", "% of a core")
WAKE_UPS = Metric("wake_ups", "a second")
SYNCS = Metric("syncs_per_run", "syncs/run")


class Results:
    """The figures of every repeat of every trial."""

    def __init__(self, by_trial):
        self.by_trial = by_trial

    def values(self, trial, key):
        """Empty if any repeat failed, because a median of the survivors would flatter."""
        repeats = self.by_trial.get(trial.key, [])
        return [] if any("error" in figures for figures in repeats) else [each[key] for each in repeats]

    def median(self, trial, key):
        values = self.values(trial, key)
        return statistics.median(values) if values else None


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    metric: Metric
    ours: Trial
    rivals: tuple[Trial, ...] = ()  # the row's ratio is against the best of these
    others: tuple[Trial, ...] = ()  # shown beside them
    on_request: tuple[Trial, ...] = ()  # measured only if --peers names them
    must: "Ratio | Ceiling | None" = None
    aim: "Ratio | Ceiling | None" = None

    @property
    def trials(self):
        return (self.ours, *self.rivals, *self.others)

    def ratio(self, results, against):
        """How many times better ours is, whichever way the metric points."""
        ours, theirs = (results.median(trial, self.metric.key) for trial in (self.ours, against))
        if ours is None or theirs is None:
            return None
        better, worse = (ours, theirs) if self.metric.higher_is_better else (theirs, ours)
        if worse == 0:
            return math.inf if better else 1.0
        return better / worse

    def best_rival(self, results):
        """None unless all the rivals were measured: the missing one might be the best."""
        ratios = [self.ratio(results, rival) for rival in self.rivals]
        return None if not ratios or None in ratios else self.rivals[ratios.index(min(ratios))]


@dataclass(frozen=True)
class Ratio:
    """Ours is at least this many times better than the best rival, or than the trial named."""

    text: str
    factor: float
    against: Trial | None = None

    def is_met(self, row, results):
        against = self.against or row.best_rival(results)
        ratio = row.ratio(results, against) if against else None
        return None if ratio is None else ratio >= self.factor


@dataclass(frozen=True)
class Ceiling:
    """Our figure, or another of the same trial, is at most this."""

    text: str
    limit: float
    key: str | None = None

    def is_met(self, row, results):
        value = results.median(row.ours, self.key or row.metric.key)
        return None if value is None else value <= self.limit


def times(factor):
    return Ratio(f"{factor:g}\N{MULTIPLICATION SIGN}", factor)


LEVEL = Ratio("level", 1)
HALF = Ratio("half", 2)
WITHIN_HALF_AGAIN = Ratio("within 1.5\N{MULTIPLICATION SIGN}", 1 / 1.5)
