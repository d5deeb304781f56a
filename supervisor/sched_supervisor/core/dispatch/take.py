"""A take is the runs that a worker gets from one lane at one time. Their job and their lane pay for it."""

from collections.abc import Sequence

from sched_supervisor.core.model import Rank
from sched_supervisor.core.state.lanes import Lanes
from sched_supervisor.core.state.order import Candidate
from sched_supervisor.core.state.workers import WorkerRecord

from .durations import Durations

_LEAST_SECONDS = 20e-6
"""A run costs at least this, as even an empty one takes time to hand over."""


class Take:
    """The expected time is charged at once, or a job would get every idle worker before it had paid for one.

    Runs that execute side by side divide their worker's time. They are expected to fill its places.
    """

    __slots__ = ("_began", "_charge", "_durations", "_expected", "_is_shared", "_lanes", "_worker")

    def __init__(
        self,
        lanes: Lanes,
        durations: Durations,
        worker: WorkerRecord,
        first: Candidate,
        runs: int,
        head: Rank | None,
    ) -> None:
        self._lanes = lanes
        self._durations = durations
        places = worker.places(first.route.sharing)
        self._worker = worker
        self._is_shared = bool(places)
        self._began = worker.seconds_per_run
        self._expected = max(durations.expected(first.entry.lane.job), _LEAST_SECONDS) / (places or 1)
        self._charge = lanes.take(first, runs * self._expected, head)

    def settle(self, seconds: Sequence[float]) -> None:
        """Some of the runs have ended after these times."""
        cost = mean = max(sum(seconds) / len(seconds), 0.0)
        self._durations.measure(self._charge.lane.job, mean)
        self._worker.charge_last_run = self._charge_more
        if self._is_shared:
            cost = min(self._worker.seconds_per_run - self._began, mean)
        self._lanes.correct(self._charge, len(seconds) * (max(cost, _LEAST_SECONDS) - self._expected))
        self._lanes.note_ended(self._charge.lane)

    def refund(self) -> None:
        """One of the runs has come back without starting, or was interrupted for no fault of its own."""
        self._lanes.correct(self._charge, -self._expected)

    def _charge_more(self, seconds: float) -> None:
        self._durations.lengthen(self._charge.lane.job, seconds)
        self._lanes.correct(self._charge, seconds)
