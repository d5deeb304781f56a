"""A gap is a stretch of time in which no supervisor ran, or of which the store has no record."""

from collections.abc import Callable, Iterable
from itertools import groupby
from math import inf
from typing import Literal, NamedTuple

from sched_protocol.records import Activity, Period

GapKind = Literal["down", "unknown"]


class Gap(NamedTuple):
    start: float
    """It is minus infinity if the gap began before all that was asked for."""
    end: float
    kind: GapKind

    @property
    def is_open(self) -> bool:
        return self.start == -inf


class Band(NamedTuple):
    """A band is a gap's place in a drawing, in percent of the width."""

    left: float
    width: float
    kind: GapKind


def find_gaps(activity: Activity) -> list[Gap]:
    """The newest comes first."""
    outages = [Gap(each.start.timestamp(), each.end.timestamp(), "down") for each in activity.outages]

    def is_unknown(period: Period) -> bool:
        start = period.start.timestamp()
        is_explained = any(gap.start < start + activity.step and start < gap.end for gap in outages)
        return not (period.seconds or is_explained)

    gaps = [*outages]
    # The last period may only just have begun.
    for has_no_data, group in groupby(activity.periods[:-1], is_unknown):
        if has_no_data:
            periods = [*group]
            start = -inf if periods[0] is activity.periods[0] else periods[0].start.timestamp()
            gaps.append(Gap(start, periods[-1].start.timestamp() + activity.step, "unknown"))
    return sorted(gaps, reverse=True)


def bands(gaps: Iterable[Gap], place: Callable[[float], float]) -> list[Band]:
    """`place` gives an instant's share of the width. Gaps too close to be told apart share one band."""
    found = set()
    for gap in gaps:
        left, right = (100 * min(max(place(instant), 0), 1) for instant in (gap.start, gap.end))
        found.add(Band(round(left, 1), round(max(right - left, 0.3), 1), gap.kind))
    return sorted(found)
