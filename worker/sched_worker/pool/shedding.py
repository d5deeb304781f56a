"""What a pool drops when its facts are not being committed. A job can make these without end."""

from msgspec.structs import replace

from sched_protocol.limits import MIB
from sched_protocol.pool.backlog import Backlog
from sched_protocol.pool.messages import Announced, Fact, Measured, Reached, Wrote

NOTE_BYTES = 16 * MIB
OUTPUT_BYTES = 32 * MIB
_NOTES = (Reached, Announced, Measured)
_NOTICE = "\n[... output is lost here: the supervisor could not store it in time ...]\n"


class Shedder:
    def __init__(self, backlog: Backlog) -> None:
        self._sizes = backlog.sizes
        self._cut: set[tuple[int, int]] = set()
        """The attempts whose output ends in a notice."""

    def sift(self, fact: Fact) -> Fact | None:
        """What is to be kept in its place."""
        sizes = self._sizes
        if isinstance(fact, _NOTES):
            return fact if sizes[Reached] + sizes[Announced] + sizes[Measured] < NOTE_BYTES else None
        if not isinstance(fact, Wrote):
            return fact
        if sizes[Wrote] < OUTPUT_BYTES:
            self._cut.clear()
            return fact
        if (fact.run, fact.attempt) in self._cut:
            return None
        self._cut.add((fact.run, fact.attempt))
        return replace(fact, text=_NOTICE)
