"""Incidents decide when to send a notice, so that repeats are folded and each end is sent once.

They are handed the time, and read no clock.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from sched_protocol.durations import HOUR, MINUTE, format_duration

FIRST_GAP = MINUTE
LONGEST_GAP = HOUR
QUIET_SECONDS = 3.0
"""An incident is over once it is resolved and has not come back for this long."""


class Notice(NamedTuple):
    title: str
    body: str
    good: bool = False


@dataclass
class _Incident:
    latest: Notice
    began_at: float = 0.0
    seen_at: float = 0.0
    reported_at: float = -math.inf
    gap: float = 0.0
    count: int = 0
    unreported: int = 0
    lasting: bool = False
    is_reported: bool = False
    recovery: Notice | None = None

    def is_due(self, now: float) -> bool:
        reminder = self.lasting and self.is_reported
        return self.unreported > 0 and now >= self.reported_at + (LONGEST_GAP if reminder else self.gap)

    def report(self, now: float) -> Notice:
        self.gap = min(max(2 * self.gap, FIRST_GAP), LONGEST_GAP)
        repeats = f"\n{self._summary()}" if (self.is_reported if self.lasting else self.count > 1) else ""
        self.reported_at = now
        self.unreported = 0
        self.is_reported = True
        return self.latest._replace(body=self.latest.body + repeats)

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
        self._incidents: dict[Hashable, _Incident] = {}

    def record(self, key: Hashable, notice: Notice, now: float, lasting: bool = False) -> None:
        """Something happened once more or, if it is `lasting`, is still the case."""
        incident = self._incidents.setdefault(key, _Incident(notice))
        if not incident.count:
            incident.began_at = now
        if now - incident.seen_at >= LONGEST_GAP:
            incident.gap = 0
        incident.latest = notice
        incident.seen_at = now
        incident.lasting = lasting
        incident.recovery = None
        incident.count += 1
        incident.unreported += 1

    def resolve(self, key: Hashable, recovery: Notice) -> None:
        if (incident := self._incidents.get(key)) and incident.count:
            incident.recovery = recovery

    def due(self, now: float) -> list[Notice]:
        notices = []
        for incident in self._incidents.values():
            if incident.is_reported and incident.recovery and now >= incident.seen_at + QUIET_SECONDS:
                notices.append(incident.close(incident.recovery))
            elif incident.is_due(now):
                notices.append(incident.report(now))
        return notices
