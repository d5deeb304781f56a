"""A sleep has no arguments to go by, so it is known by the call before it and by its length."""

from collections import OrderedDict
from collections.abc import Container

from sched_protocol.workflows import SleepMark


class Sleeps:
    """These are the sleeps that are over, and that this replay has yet to come to."""

    def __init__(self) -> None:
        self.marks = OrderedDict[int, SleepMark]()
        """They go by position."""
        self.next_calls: dict[int, int] = {}
        """Each that a replay has gone on from has the number of the call that came next."""
        self._lent: set[int] = set()

    def find(self, mark: SleepMark, calls: Container[int]) -> int | None:
        """A deploy may have changed its length, or what comes before it. `calls` have been made so far."""
        for position, recorded in self.marks.items():
            if recorded == mark:
                return position
        ahead = self.ahead(calls)
        alike = (at for part in (0, 1) for at in ahead if self.marks[at][part] == mark[part])
        return next(alike, None)

    def claim(self, position: int, mark: SleepMark) -> None:
        """One of another length is only lent, as this may be a new sleep right above it."""
        if self.marks[position][1] == mark[1]:
            del self.marks[position]
        else:
            self._lent.add(position)

    def ahead(self, calls: Container[int]) -> list[int]:
        """The others have been lent, or a deploy has removed them."""
        return [at for at in self.marks if at not in self._lent and self.next_calls.get(at) not in calls]
