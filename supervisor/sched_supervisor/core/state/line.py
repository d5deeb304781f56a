"""A line keeps its members in the order of their places, which may change."""

from collections.abc import Hashable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Generic, TypeVar

Member = TypeVar("Member", bound=Hashable)
Place = tuple[float, ...]
"""The smallest goes first."""

_SPARE_ITEMS = 32
_next_number = count().__next__


class Line(Generic[Member]):
    __slots__ = ("_heap", "_items")

    def __init__(self) -> None:
        self._items: dict[Member, tuple[Place, int, Member]] = {}
        self._heap: list[tuple[Place, int, Member]] = []
        """It also has outdated items, until they come to the top or are many."""

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Member]:
        """The members in order. Only as much of the heap is walked as is asked for."""
        heap = self._heap
        edge = [(heap[0], 0)] if heap else []
        while edge:
            item, index = heappop(edge)
            if self._items.get(item[2]) is item:
                yield item[2]
            for child in range(2 * index + 1, min(2 * index + 3, len(heap))):
                heappush(edge, (heap[child], child))

    def put(self, member: Member, place: Place) -> None:
        item = self._items[member] = place, _next_number(), member
        heappush(self._heap, item)
        if len(self._heap) > 2 * len(self._items) + _SPARE_ITEMS:
            self._heap = [*self._items.values()]
            heapify(self._heap)

    def remove(self, member: Member) -> None:
        del self._items[member]

    def first(self) -> tuple[Place, int, Member]:
        """The place, a number that breaks ties, and the member. The line must not be empty."""
        heap = self._heap
        while self._items.get(heap[0][2]) is not heap[0]:
            heappop(heap)
        return heap[0]
