"""A test's wait without a timeout goes on for as long as some run has a time at which it will move."""

from sched_jobs import Client
from sched_protocol.records import RunInfo

_MOST_ATTEMPTS = 1000
"""A job that has put itself off so often may do so for ever."""
_MOST_NAMED = 5


class Prospects:
    """Only the runs that it finds at first count, with their steps, as a schedule makes new ones for ever."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._runs: dict[int, RunInfo] = {}

    def next_time(self, now: float) -> float | None:
        """When the next sleep, timeout or delay ends."""
        known = self._runs
        self._runs = {}
        for run in reversed(self._client.runs(state="queued", limit=None)):
            if not known or run.id in known or run.parent in known or run.parent in self._runs:
                self._runs[run.id] = run
        times = [run.wakes_at or run.due_at for run in self._runs.values() if run.attempts < _MOST_ATTEMPTS]
        return min((time.timestamp() for time in times if time.timestamp() > now), default=None)

    def describe(self, awaited: int) -> str:
        """What the run waits for, and what its steps do. Call `next_time` first."""
        family: dict[int, RunInfo] = {}
        for run in self._runs.values():
            if run.id == awaited or run.parent in family:
                family[run.id] = run
        return " ".join(map(_describe, [*family.values()][:_MOST_NAMED]))


def _describe(run: RunInfo) -> str:
    state = f"waits for {run.waits_for}" if run.waits_for else "is still queued"
    return f"Run {run.id} of {run.job} {state}."
