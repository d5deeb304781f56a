"""The parts of the core share one State. Each takes from it, in its constructor, what it uses."""

from collections.abc import Callable

from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import Lane, Rank
from sched_supervisor.core.store import StoreProtocol

from .catalog import Catalog
from .lanes import Lanes, Place, Route
from .limits import Limits
from .transitions import Transitions
from .workers import WorkerRegistry


class State:
    def __init__(self, store: StoreProtocol, clock: Clock, place_of: Callable[[Lane, Rank], Place]) -> None:
        self.store = store
        self.clock = clock
        self.catalog = Catalog(store.jobs)
        self.workers = WorkerRegistry(store.runs.running())
        self.lanes = Lanes(self._route_of, place_of)
        self.lanes.reset(store.runs.heads())
        self.limits = Limits(store.rate_log, self.workers, clock)
        self.transitions = Transitions(store, self.lanes, clock)

    def _route_of(self, lane: Lane) -> Route:
        sharing = "alone" if lane.alone else self.catalog.spec(lane.job).sharing
        return Route(lane.queue, sharing, tuple(jobs for jobs in self.workers.job_sets if lane.job in jobs))
