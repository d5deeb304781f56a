"""The timeline's axis cuts time into cells, which begin at round times of the reader's clock."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise
from math import ceil
from typing import NamedTuple

from sched_protocol.durations import DAY, HOUR, MINUTE
from sched_protocol.records import Span
from sched_protocol.schedules.zones import clock_changes, offset_at
from sched_supervisor.formatting import local, zone

from .gaps import Gap, bands


class Scale(NamedTuple):
    step: int
    """Seconds in a cell."""
    past: int
    """Cells before the present one."""
    tick: int
    """Seconds between labels."""
    activity: Span
    """The outages are read from this much of the supervisor's activity."""
    form: str = "%H:%M"


SCALES = {
    "5m": Scale(5, 60, MINUTE, "5m"),
    "1h": Scale(MINUTE, 60, 10 * MINUTE, "1h"),
    "6h": Scale(6 * MINUTE, 60, HOUR, "24h"),
    "24h": Scale(20 * MINUTE, 72, 4 * HOUR, "24h"),
    "7d": Scale(3 * HOUR, 56, DAY, "7d", "%a %d"),
}


class Axis:
    """A change of the reader's clocks begins a cell too, so the cells beside it may be shorter."""

    def __init__(self, scale: Scale, now: float, gaps: Iterable[Gap] = ()) -> None:
        self.now = now
        self.present = scale.past
        """The index of the cell that holds `now`."""
        edges = _edges(scale.step, int(now), (scale.past + 2) * scale.step)
        first = bisect_right(edges, now) - 1 - scale.past
        self.edges = edges[first : first + scale.past * 5 // 4 + 2]
        self.start, self.end = self.edges[0], self.edges[-1]
        self.clock_changes = [*clock_changes(zone(), self.start, self.end)]
        # An hour that comes twice is told apart by its offset.
        form = f"{scale.form} %z" if self.clock_changes and scale.tick < DAY else scale.form
        ticks = [(edge + offset_at(zone(), edge)) % scale.tick for edge in edges[first - 1 :]]
        self.labels = [
            local(edge, form) if since_tick < earlier else ""
            for edge, (earlier, since_tick) in zip(self.edges[:-1], pairwise(ticks), strict=False)
        ]
        self.gaps = [gap for gap in gaps if gap.end > self.start]
        self.bands = bands(self.gaps, self._place)

    def index(self, instant: float) -> int:
        """The cell of an instant. Beyond the ends it is -1, or the number of cells."""
        return bisect_right(self.edges, instant) - 1

    def _place(self, instant: float) -> float:
        index = min(max(self.index(instant), 0), len(self.labels) - 1)
        start, end = self.edges[index : index + 2]
        return (index + (instant - start) / (end - start)) / len(self.labels)


def _edges(step: int, middle: int, reach: int) -> list[int]:
    first, last = middle - reach, middle + reach
    changes = [change.at for change in clock_changes(zone(), first, last)]
    edges = set(changes)
    for start, end in pairwise([first, *changes, last]):
        offset = offset_at(zone(), start)
        edges.update(range(ceil((start + offset) / step) * step - offset, end, step))
    return sorted(edges)
