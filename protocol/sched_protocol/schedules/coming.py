"""The coming slots of schedules are worked out here, for the supervisor and for `sched next EXPR`."""

from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heappush
from math import inf, nextafter
from typing import NamedTuple

from .kinds import Schedule
from .zones import LAST_INSTANT


class Slot(NamedTuple):
    at: float
    name: str
    """The name of its schedule, which settles a tie."""
    rule: Schedule
    anchor: float


def coming_slots(
    firsts: Iterable[Slot], start: float = -inf, grid: tuple[float, float] | None = None
) -> Iterator[Slot]:
    """The slots from `start` on, in order, given the first one of each schedule.

    A `grid` is the start and the length of periods. Each period then gives only its first slot.
    """
    heap = list(firsts)
    heapify(heap)
    while heap and (slot := heappop(heap)).at <= LAST_INSTANT:
        if slot.at >= start:
            yield slot
            if grid:
                origin, length = grid
                start = origin + (max(slot.at - origin, 0) // length + 1) * length
        if not slot.rule.counts_from_finish:
            following = slot.rule.next_slot(max(slot.at, nextafter(start, -inf)), slot.anchor)
            if following is not None:
                heappush(heap, slot._replace(at=following))
