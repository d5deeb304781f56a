"""A lane that a limit has refused twice claims its next place, which lanes that came later must leave.

Otherwise room would go to whoever can use it first. An idle pool would always beat a busy one, and a job that
needs two limits would never find both with room.
"""

from math import inf

from sched_supervisor.core.model import Gate

from .line import Line
from .order import Entry

_SHORTEST_CLAIM = 1.0


class Claims:
    """A lane gives way only to one that has waited longer, so no two wait for each other."""

    def __init__(self) -> None:
        self.by_gate: dict[Gate, Entry] = {}
        self._gates: dict[Entry, list[Gate]] = {}
        self._lapses = Line[Entry]()

    @property
    def deadline(self) -> float:
        """When the next claim lapses, on the monotonic clock."""
        return self._lapses.first()[0][0] if self._lapses else inf

    def lapsed(self, now: float) -> Entry | None:
        return self._lapses.first()[2] if self._lapses and self.deadline <= now else None

    def holds_back(self, entry: Entry, gate: Gate) -> bool:
        """Whether the lane must leave one place at the gate to another."""
        if (claimant := self.by_gate.get(gate)) is None or claimant.seniority >= entry.seniority:
            return False
        return claimant.is_slot or not entry.is_slot

    def note_refusal(self, entry: Entry, gates: list[Gate], now: float) -> list[Gate]:
        """The lane needs a place at each of these gates. Returns the others that it no longer claims.

        A claim lapses, as the lane's workers may be gone. Each lasts longer, so that one outlasts their runs.
        """
        if entry.refused_at is None:
            entry.refused_at = now
            return []
        freed = [gate for gate in self.drop(entry) if gate not in gates]
        self._gates[entry] = gates
        self._lapses.put(entry, (now + max(2 * (now - entry.refused_at), _SHORTEST_CLAIM),))
        for gate in gates:
            if entry.seniority < self.by_gate.setdefault(gate, entry).seniority:
                self.by_gate[gate] = entry
        return freed

    def drop(self, entry: Entry) -> list[Gate]:
        """Returns the gates that the lane had claimed."""
        if entry not in self._gates:
            return []
        self._lapses.remove(entry)
        freed = [gate for gate in self._gates.pop(entry) if self.by_gate.get(gate) is entry]
        for gate in freed:
            del self.by_gate[gate]
        return freed
