"""Which lane has the most urgent ready run. Only each lane's first rank is kept; runs stay on disk."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from heapq import heappop, heappush
from typing import NamedTuple

from sched_protocol.jobs import Sharing
from sched_supervisor.core.model import Lane, Rank


class Route(NamedTuple):
    """Lanes that the same workers can take, so that a worker never has to look past one that it cannot."""

    queue: str
    sharing: Sharing
    job_sets: tuple[frozenset[str], ...]


class Lanes:
    def __init__(self, route_of: Callable[[Lane], Route], heads: Iterable[tuple[Lane, Rank]]) -> None:
        self._route_of = route_of
        self._heads: dict[Lane, Rank] = {}
        """No run of the lane ranks before this, though the run itself may be gone."""
        self.routes: dict[Route, list[tuple[Rank, Lane]]] = {}
        self.held: defaultdict[Hashable, set[Lane]] = defaultdict(set)
        self.reset(heads)

    def reset(self, heads: Iterable[tuple[Lane, Rank]]) -> None:
        self._heads = dict(heads)
        self.regroup()

    def regroup(self) -> None:
        """Look at every lane afresh: jobs, pauses or workers have changed."""
        self.routes.clear()
        self.held.clear()
        for lane in self._heads:
            self._push(lane)

    def offer(self, lane: Lane, rank: Rank) -> None:
        head = self._heads.get(lane)
        if head is None or rank < head:
            self._heads[lane] = rank
            self._push(lane)

    def first(self, routes: Iterable[Route]) -> tuple[Rank, Lane, Route] | None:
        best = None
        for route in routes:
            heap = self.routes.get(route)
            while heap and self._heads.get(heap[0][1]) != heap[0][0]:
                heappop(heap)
            if not heap:
                self.routes.pop(route, None)
            elif best is None or heap[0][0] < best[0]:
                best = (*heap[0], route)
        return best

    def take(self, route: Route) -> None:
        """Forget the lane that `first` named. Offer it again if it has more."""
        del self._heads[heappop(self.routes[route])[1]]

    def hold(self, route: Route, gate: Hashable) -> None:
        """Set aside the lane that `first` named, until the gate reopens."""
        self.held[gate].add(heappop(self.routes[route])[1])

    def reopen(self, gate: Hashable) -> None:
        for lane in self.held.pop(gate, ()):
            if lane in self._heads:
                self._push(lane)

    def _push(self, lane: Lane) -> None:
        heappush(self.routes.setdefault(self._route_of(lane), []), (self._heads[lane], lane))
