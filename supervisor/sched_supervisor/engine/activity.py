"""The activity log stores how many runs ended in each period, and when no supervisor served."""

from collections.abc import Iterable, Iterator

from sched_protocol.durations import HOUR, MINUTE, format_duration
from sched_protocol.records import Activity, Outage, Period, Problem, Span, to_datetime
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import RunChange
from sched_supervisor.store import Store

PERIODS = 60
STEPS: dict[Span, int] = {"5m": 5, "1h": 60, "24h": 1440, "7d": 10_080}
"""The seconds in a period. Each divides the next, so the shortest period lies within one of each length."""
_SHORTEST = min(STEPS.values())
_LONGEST_SILENCE = 5.0
"""A supervisor that takes turns all the time was away if none has succeeded for this long."""
_LONG_OUTAGE = MINUTE
_WARNED_FOR = HOUR
_NEVER = 0.0
"""The time before a store's first supervisor is stored as an outage that begins here."""


class ActivityLog:
    """Counts are stored when the shortest period ends. A failure is stored with its own commit.

    So a kill loses the successes of a few seconds, which then count as part of the outage.
    """

    def __init__(self, store: Store, clock: Clock, is_continuous: bool) -> None:
        self._tables = store.activity
        self._counts = store.runs.counts
        self._clock = clock
        self._is_continuous = is_continuous
        self._at = self._tables.served_until() or _NEVER
        """The time of the last turn that was committed."""
        self._is_starting = True
        self._unsaved = self._after_turn = (0, 0)
        """The successes and the most ready runs: up to the last commit, and if this turn commits."""

    def before_commit(self, changes: Iterable[RunChange], is_stopping: bool) -> None:
        now = self._clock.wall
        succeeded, ready = self._unsaved
        failed = 0
        is_back = self._is_starting or (self._is_continuous and now - self._at > _LONGEST_SILENCE)
        if is_back or now // _SHORTEST != self._at // _SHORTEST:
            self._store(self._at, succeeded, 0, ready)
            succeeded = ready = 0
            if is_back and now > self._at:
                self._tables.add_outage(self._at, now)
            if now // MINUTE != self._at // MINUTE:
                self._tables.prune(now, PERIODS, max(STEPS.values()))
        for change in changes:
            if change.milestone == "succeeded":
                succeeded += len(change.runs)
            elif change.milestone == "failed":
                failed += len(change.runs)
        ready = max(ready, self._counts.by_stage["ready"])
        if failed or is_stopping:
            self._store(now, succeeded, failed, ready)
            succeeded = 0
        self._after_turn = succeeded, ready

    def after_commit(self) -> None:
        self._at = self._clock.wall
        self._is_starting = False
        self._unsaved = self._after_turn

    def read(self, span: Span) -> Activity:
        step = STEPS[span]
        now = self._clock.wall
        first = int(now // step - PERIODS + 1) * step
        outages = self._outages(first)
        stored = self._tables.periods(step)
        periods = []
        for start in range(first, first + PERIODS * step, step):
            end = min(start + step, now)
            away = sum(
                min(end, ended) - max(start, began)
                for began, ended in outages
                if began < end and ended > start
            )
            succeeded, failed, ready = stored.get(start, (0, 0, 0))
            if start <= self._at < start + step:
                succeeded, ready = succeeded + self._unsaved[0], max(ready, self._unsaved[1])
            periods.append(Period(to_datetime(start), max(end - start - away, 0.0), succeeded, failed, ready))
        known = [
            Outage(to_datetime(began), to_datetime(ended)) for began, ended in outages if began != _NEVER
        ]
        return Activity(step, periods, known)

    def problems(self) -> Iterator[Problem]:
        now = self._clock.wall
        outages = self._outages(now - _WARNED_FOR)
        if long := [(began, ended) for began, ended in outages if _NEVER < began <= ended - _LONG_OUTAGE]:
            began, ended = long[-1]
            length, ago = (
                format_duration(max(round(seconds), 1)) for seconds in (ended - began, now - ended)
            )
            others = f" That has happened {len(long)} times in the last hour." if len(long) > 1 else ""
            text = f"No supervisor served for {length}, until {ago} ago.{others}"
            yield Problem("outage", "supervisor", text, since=to_datetime(began), count=len(long))

    def _outages(self, since: float) -> list[tuple[float, float]]:
        now = self._clock.wall
        outages = [outage for outage in self._tables.outages(since) if outage[1] <= now]
        return [*outages, (self._at, now)] if self._is_starting and self._at < now else outages

    def _store(self, at: float, *counts: int) -> None:
        succeeded, failed, ready = counts
        if any(counts):
            self._tables.add(at, STEPS.values(), (succeeded, failed, ready))
        self._tables.note_served(self._clock.wall)
