"""A take is the runs that a worker gets from one lane at one time. Their job and their lane pay for it."""

from collections.abc import Sequence

from sched_supervisor.core.model import Rank
from sched_supervisor.core.state.lanes import Lanes
from sched_supervisor.core.state.order import Candidate

from .durations import Durations

_LEAST_SECONDS = 20e-6
"""A run costs at least this, as even an empty one takes time to hand over."""


class Take:
    """The expected time is charged at once, or a job would get every idle worker before it had paid for one.

    A run that has one of several `places` in its worker costs only that part of its time.
    """

    __slots__ = ("_charge", "_durations", "_expected", "_lanes", "_places")

    def __init__(
        self, lanes: Lanes, durations: Durations, first: Candidate, runs: int, head: Rank | None, places: int
    ) -> None:
        self._lanes = lanes
        self._durations = durations
        self._places = places
        self._expected = max(durations.expected(first.entry.lane.job), _LEAST_SECONDS)
        self._charge = lanes.take(first, runs * self._expected / places, head)

    def settle(self, seconds: Sequence[float]) -> None:
        """Some of the runs have ended after these times."""
        mean = max(sum(seconds) / len(seconds), 0.0)
        self._durations.measure(self._charge.lane.job, mean)
        self._correct(len(seconds) * (max(mean, _LEAST_SECONDS) - self._expected))

    def refund(self) -> None:
        """One of the runs has come back without starting."""
        self._correct(-self._expected)

    def _correct(self, seconds: float) -> None:
        self._lanes.correct(self._charge, seconds / self._places)
