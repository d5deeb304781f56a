"""A run that has not started by its expiry is cancelled, and no worker is given it meanwhile."""

from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import RunFields, RunRecord
from sched_supervisor.core.stages import QUEUED
from sched_supervisor.core.store import StoreProtocol

from .lanes import Lanes
from .transitions import Transitions

_CHUNK = 1000
_EXPIRED = RunFields(error="it expired before it could start", reason="expired", cancelling=True)


class Expiry:
    def __init__(self, store: StoreProtocol, transitions: Transitions, lanes: Lanes, clock: Clock) -> None:
        self._run_store = store.runs
        self._transitions = transitions
        self._lanes = lanes
        self._clock = clock
        self._in_the_way: list[RunRecord] = []
        """A round of dispatch has met these expired runs, and left their lanes."""

    def cancel_due(self) -> None:
        """Cancel the expired runs that hold up a lane, and a chunk of the others."""
        now = self._clock.wall
        if in_the_way := self._in_the_way:
            self._in_the_way = []
            for run in in_the_way:
                self._lanes.offer(run.lane, run.rank)
            runs = self._run_store.get([run.id for run in in_the_way])
            self._cancel([run for run in runs if run.stage in QUEUED and run.is_expired(now)])
        if self._is_due():
            self._cancel(self._run_store.expired(now, _CHUNK))
            self._transitions.find_next_expiry()

    def unexpired(self, ready: list[RunRecord]) -> list[RunRecord]:
        """Cut a lane's ready runs short at the first that has expired. The next turn offers the lane again.

        Cancelling many takes many turns, in which other runs must go on starting, and none of these.
        """
        if self._is_due() and (expired := [run for run in ready if run.is_expired(self._clock.wall)]):
            self._in_the_way += expired
            return ready[: ready.index(expired[0])]
        return ready

    def _is_due(self) -> bool:
        return self._transitions.next_expiry <= self._clock.wall

    def _cancel(self, runs: list[RunRecord]) -> None:
        self._transitions.move(runs, "cancelled", **_EXPIRED)
