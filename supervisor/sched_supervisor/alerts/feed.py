"""The feed finds each run that fails for good or stands for missed slots, however soon a success follows."""

import time
from datetime import UTC, datetime
from operator import attrgetter
from typing import NamedTuple

from sched_jobs import Client
from sched_jobs.client.events import MISSED, Subscription
from sched_protocol.durations import DAY
from sched_protocol.records import MISSED_WHILE_AWAY, RunState

_STATES: tuple[RunState, ...] = ("failed", "skipped")
_READ_SECONDS = 1.0
_LOOK_BACK_SECONDS = 7 * DAY
_LOOK_BACK_RUNS = 10_000


class Failure(NamedTuple):
    """A run has failed for good, or stands for missed slots."""

    kind: str
    job: str
    schedule: str | None
    run: int
    at: float
    error: str


class Feed:
    """It follows the events, and looks in the history for what came before them or was dropped from them."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._events: Subscription | None = None
        self._has_gap = True
        self._looked_up: set[tuple[int, float]] = set()
        self.read_until: float | None = None
        """The time of the last failure that was read. A later notifier goes on from there."""

    def read(self, started_at: float) -> list[Failure]:
        if self._events is None:
            self._events = self._client.events(names=_STATES)
        self.read_until = min(self.read_until or started_at, time.time())  # The clock may have been set back.
        had_gap, self._has_gap = self._has_gap, True  # An error on the way leaves a gap.
        found = self._look_back(self.read_until) if had_gap else []
        deadline = time.monotonic() + _READ_SECONDS
        is_cut = False
        while time.monotonic() < deadline and not is_cut and (event := self._events.get(0)):
            is_cut = event.event == MISSED
            at, data = event.at.timestamp(), event.data
            kind = None if is_cut else _kind_of(event.event, data["reason"])
            if kind and event.job and event.run and (event.run, at) not in self._looked_up:
                found.append(Failure(kind, event.job, data["schedule"], event.run, at, data["error"] or ""))
        self._has_gap = is_cut
        if found:
            self.read_until = found[-1].at
        return found

    def _look_back(self, after: float) -> list[Failure]:
        since = datetime.fromtimestamp(max(after, time.time() - _LOOK_BACK_SECONDS), UTC)
        found = [
            Failure(kind, run.job, run.schedule, run.id, run.finished_at.timestamp(), run.error or "")
            for state in _STATES
            for run in reversed(self._client.runs(state=state, since=since, limit=_LOOK_BACK_RUNS))
            if (kind := _kind_of(state, run.reason)) and run.finished_at and run.finished_at > since
        ]
        self._looked_up = {(each.run, each.at) for each in found}
        return sorted(found, key=attrgetter("at"))


def _kind_of(state: str, reason: str | None) -> str | None:
    if state == "failed":
        return "failing"
    return "missed" if reason in MISSED_WHILE_AWAY else None
