"""The lanes know where the most urgent ready run is. Only each lane's first rank is kept in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from typing import NamedTuple

from msgspec import Struct

from sched_protocol.jobs import Sharing
from sched_supervisor.core.model import Gate, Lane, Rank

Place = tuple[float, ...]
"""The lane policy gives each lane a place in line. The smallest goes first."""


class Route(NamedTuple):
    """A route groups the lanes that the same workers can take, so that none has to look past a lane."""

    queue: str
    sharing: Sharing
    job_sets: tuple[frozenset[str], ...]


class Candidate(Struct, gc=False):
    """This is the lane that is first on some routes."""

    place: Place
    head: Rank
    lane: Lane
    route: Route


class Lanes:
    def __init__(self, route_of: Callable[[Lane], Route], place_of: Callable[[Lane, Rank], Place]) -> None:
        self._route_of = route_of
        self._place_of = place_of
        self._heads: dict[Lane, Rank] = {}
        """No run of the lane ranks before this, though the run itself may be gone."""
        self.routes: dict[Route, list[tuple[Place, Rank, Lane]]] = {}
        """Each is a heap. An entry whose rank is no longer its lane's head is stale."""
        self.held: defaultdict[Gate | str, set[Lane]] = defaultdict(set)
        """The lanes that are set aside, by the gate or the other cause that holds them."""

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

    def first(self, routes: Iterable[Route]) -> Candidate | None:
        best = None
        for route in routes:
            while heap := self.routes.get(route):
                place, head, lane = heap[0]
                if self._heads.get(lane) == head:
                    if best is None or place < best.place:
                        best = Candidate(place, head, lane, route)
                    break
                heappop(heap)
            else:
                self.routes.pop(route, None)
        return best

    def take(self, route: Route) -> None:
        """Forget the lane that `first` named. Offer it again if it has more."""
        _, _, lane = heappop(self.routes[route])
        del self._heads[lane]

    def hold(self, route: Route, gate: Gate | str) -> None:
        """Set aside the lane that `first` named, until the gate reopens."""
        _, _, lane = heappop(self.routes[route])
        self.held[gate].add(lane)

    def reopen(self, gate: Gate | str) -> None:
        for lane in self.held.pop(gate, ()):
            if lane in self._heads:
                self._push(lane)

    def _push(self, lane: Lane) -> None:
        head = self._heads[lane]
        heappush(self.routes.setdefault(self._route_of(lane), []), (self._place_of(lane, head), head, lane))
