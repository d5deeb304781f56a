"""Incidents decide when to send a notice, so that repeats are folded and each end is sent once.

They are handed the time, and read no clock.
"""

import math
from collections.abc import Iterable
from copy import copy
from typing import NamedTuple

from msgspec import Struct

from sched_protocol.durations import HOUR, MINUTE, format_duration

FIRST_GAP = MINUTE
LONGEST_GAP = HOUR
NEW_SCHEDULES = 10
"""So many of a job's schedules cut its gap short, each with its first failure."""
QUIET_SECONDS = 3.0
"""An incident is over once it is resolved and has not come back for this long."""


class Notice(NamedTuple):
    title: str
    body: str
    good: bool = False


class Key(NamedTuple):
    kind: str
    subject: str


class Incident(Struct, omit_defaults=True):
    """It is stored, so a new field needs a default."""

    key: Key
    latest: Notice
    began_at: float = 0.0
    seen_at: float = 0.0
    reported_at: float = -math.inf
    gap: float = 0.0
    count: int = 0
    """It is 0 once the incident is closed, and only its gap is remembered."""
    unreported: int = 0
    lasting: bool = False
    is_reported: bool = False
    recovery: Notice | None = None
    checked_at: float = 0.0
    """The supervisor then said that it goes on, though its list of problems lacked it."""
    failed_at: float = 0.0
    """This is the time of the latest failure, by the supervisor's clock."""
    schedule: str | None = None
    """It is that of the latest failure."""
    newest_run: int = 0
    streaks: str = ""
    """The health says this of the failures."""
    in_streaks: int = 0
    """The health counts so many of them. It lacks those that a success has followed."""
    schedules: tuple[str | None, ...] = ()
    """These have failed since the gaps last started afresh."""
    has_news: bool = False
    """One of them has yet to be told."""

    def note_schedule(self, schedule: str | None) -> None:
        self.schedule = schedule
        if schedule not in self.schedules and len(self.schedules) < NEW_SCHEDULES:
            self.schedules += (schedule,)
            self.has_news = True

    def is_due(self, now: float) -> bool:
        gap = min(self.gap, FIRST_GAP) if self.has_news else self.gap
        reminder = self.lasting and self.is_reported
        return self.unreported > 0 and now >= self.reported_at + (LONGEST_GAP if reminder else gap)

    def report(self, now: float) -> Notice:
        self.gap = min(max(2 * self.gap, FIRST_GAP), LONGEST_GAP)
        is_repeat = self.is_reported if self.lasting else self.count > max(self.in_streaks, 1)
        lines = self.latest.body, self.streaks, self._summary() if is_repeat else ""
        self.reported_at = now
        self.unreported = 0
        self.is_reported = True
        self.has_news = False
        return self.latest._replace(body="\n".join(filter(None, lines)))

    def close(self, recovery: Notice) -> Notice:
        summary = f"\n{self._summary()}" if self.count > 1 else ""
        self.count = 0
        self.unreported = 0
        self.is_reported = False
        self.recovery = None
        return recovery._replace(body=recovery.body + summary)

    def _summary(self) -> str:
        length = format_duration(max(round(self.seen_at - self.began_at), 1))
        return f"Seen for {length}." if self.lasting else f"It happened {self.count:,} times in {length}."


class Incidents:
    """Incidents are the open problems, each with the time of its next notice.

    The gap between messages on one subject doubles, and outlives a recovery, so flapping is folded too.
    """

    def __init__(self) -> None:
        self.by_key: dict[Key, Incident] = {}

    def record(self, key: Key, notice: Notice, now: float, lasting: bool = False) -> Incident:
        """Something happened once more or, if it is `lasting`, is still the case."""
        incident = self.by_key.setdefault(key, Incident(key, notice))
        if not incident.count:
            incident.began_at = now
        if now - incident.seen_at >= LONGEST_GAP:
            incident.gap = 0
            incident.schedules = ()
        incident.latest = notice
        incident.began_at = min(incident.began_at, now)
        incident.seen_at = max(incident.seen_at, now)
        incident.lasting = lasting
        incident.recovery = None
        incident.count += 1
        incident.unreported += 1
        return incident

    def resolve(self, key: Key, recovery: Notice) -> None:
        if (incident := self.by_key.get(key)) and incident.count:
            incident.recovery = recovery

    def due(self, now: float) -> list[Notice]:
        notices = []
        for key, incident in list(self.by_key.items()):
            if incident.is_reported and incident.recovery and now >= incident.seen_at + QUIET_SECONDS:
                notices.append(incident.close(incident.recovery))
            elif incident.is_due(now):
                notices.append(incident.report(now))
            elif not incident.count and now >= max(incident.seen_at, incident.reported_at) + LONGEST_GAP:
                del self.by_key[key]
        return notices

    def copies(self) -> list[Incident]:
        return [copy(incident) for incident in self.by_key.values()]

    def restore(self, incidents: Iterable[Incident], now: float) -> None:
        """A time in the future comes of another clock, and would hold notices back until then."""
        for incident in incidents:
            incident.began_at = min(incident.began_at, now)
            incident.seen_at = min(incident.seen_at, now)
            incident.reported_at = min(incident.reported_at, now)
            incident.checked_at = 0.0
            self.by_key.setdefault(incident.key, incident)
