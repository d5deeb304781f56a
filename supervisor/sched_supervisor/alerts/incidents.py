"""Decides when a trouble is told, so that repeats are folded and each end is told once. It has no clock."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from sched_protocol.durations import HOUR, MINUTE, format_duration

FIRST_GAP = MINUTE
LONGEST_GAP = HOUR
CALM = 3.0
"""A trouble is over once it is mended and has not come back for this long."""


class Notice(NamedTuple):
    title: str
    body: str
    good: bool = False


@dataclass
class _Incident:
    latest: Notice
    began: float = 0.0
    seen: float = 0.0
    told: float = -math.inf
    gap: float = 0.0
    count: int = 0
    untold: int = 0
    lasting: bool = False
    announced: bool = False
    recovery: Notice | None = None

    def is_due(self, now: float) -> bool:
        reminder = self.lasting and self.announced
        return self.untold > 0 and now >= self.told + (LONGEST_GAP if reminder else self.gap)

    def alarm(self, now: float) -> Notice:
        self.gap = min(max(2 * self.gap, FIRST_GAP), LONGEST_GAP)
        repeats = f"\n{self._extent()}" if (self.announced if self.lasting else self.count > 1) else ""
        self.told = now
        self.untold = 0
        self.announced = True
        return self.latest._replace(body=self.latest.body + repeats)

    def close(self, recovery: Notice) -> Notice:
        extent = f"\n{self._extent()}" if self.count > 1 else ""
        self.count = 0
        self.untold = 0
        self.announced = False
        self.recovery = None
        return recovery._replace(body=recovery.body + extent)

    def _extent(self) -> str:
        length = format_duration(max(round(self.seen - self.began), 1))
        return f"Seen for {length}." if self.lasting else f"It happened {self.count:,} times in {length}."


class Incidents:
    """The gap between messages on one subject doubles, and outlives a recovery, so flapping is folded too."""

    def __init__(self) -> None:
        self._all: dict[Hashable, _Incident] = {}

    def occur(self, key: Hashable, notice: Notice, now: float, lasting: bool = False) -> None:
        """Something happened once more or, if it is `lasting`, is still the case."""
        incident = self._all.setdefault(key, _Incident(notice))
        if not incident.count:
            incident.began = now
        if now - incident.seen >= LONGEST_GAP:
            incident.gap = 0
        incident.latest = notice
        incident.seen = now
        incident.lasting = lasting
        incident.recovery = None
        incident.count += 1
        incident.untold += 1

    def mend(self, key: Hashable, recovery: Notice) -> None:
        if (incident := self._all.get(key)) and incident.count:
            incident.recovery = recovery

    def due(self, now: float) -> list[Notice]:
        notices = []
        for incident in self._all.values():
            if incident.announced and incident.recovery and now >= incident.seen + CALM:
                notices.append(incident.close(incident.recovery))
            elif incident.is_due(now):
                notices.append(incident.alarm(now))
        return notices
