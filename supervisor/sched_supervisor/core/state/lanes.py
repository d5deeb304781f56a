"""The lanes know which ready runs wait, and for what. Only each lane's first rank is kept in memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from operator import itemgetter

from sched_supervisor.core.model import Gate, Lane, Rank

from .claims import Claims
from .line import Line
from .order import Candidate, Charge, Entry, Order, Route
from .workers import WorkerKind


class Lanes:
    def __init__(self, route_of: Callable[[Lane, bool], Route]) -> None:
        self._route_of = route_of
        self._entries: dict[Lane, Entry] = {}
        self._next_number = count().__next__
        self.order = Order()
        self.held: dict[Gate, dict[Route, Line[Entry]]] = {}
        """The lanes that wait at each gate. They pass one at a time, so a long line costs nothing."""
        self.claims = Claims()
        self.places_freed = 0
        """How often a claim has ended while other lanes waited at its gate."""

    def reset(self, heads: Iterable[tuple[Lane, Rank]]) -> None:
        by_age = sorted(heads, key=itemgetter(1))
        self._entries = {lane: Entry(lane, head, self._next_number()) for lane, head in by_age}
        self.regroup()

    def regroup(self) -> None:
        """Look at every lane afresh: jobs or workers have changed."""
        self.order = Order()
        self.held.clear()
        self.claims = Claims()
        for entry in self._entries.values():
            entry.seat = entry.held_at = None
            self._enter(entry)

    def offer(self, lane: Lane, rank: Rank) -> None:
        if (entry := self._entries.get(lane)) is None:
            entry = self._entries[lane] = Entry(lane, rank, self._next_number())
            self._enter(entry)
        elif rank < entry.head:
            self.move_head(entry, rank)

    def take(self, first: Candidate, seconds: float, head: Rank | None) -> Charge:
        """Charge the lane that `first` named for runs that are expected to last so long, and move it on."""
        entry = first.entry
        charge = self.order.charge(first, seconds)
        entry.since = self._next_number()
        entry.refused_at = None
        if entry.counts_as_slot:
            entry.counts_as_slot = False
            self.order.remove(entry)
        self.move_head(entry, head)
        return charge

    def correct(self, charge: Charge, seconds: float) -> None:
        self.order.correct(charge, seconds, self._entries.get(charge.lane))

    def note_ended(self, lane: Lane) -> None:
        """A lane has had its turn until its run ends, so only then does it line up at a gate again."""
        if (entry := self._entries.get(lane)) and entry.held_at:
            entry.since = self._next_number()
            entry.refused_at = None
            self.move_head(entry, entry.head)

    def move_head(self, entry: Entry, head: Rank | None) -> None:
        """With no head, the lane is forgotten."""
        if head is None:
            del self._entries[entry.lane]
            self.order.remove(entry)
        else:
            entry.head = head
            self._enter(entry)
        self._leave_gate(entry)
        self._free(self.claims.drop(entry))

    def reroute(self, first: Candidate) -> bool:
        """Returns whether the lane's route has changed."""
        route = self._route_of(first.entry.lane, first.route.is_slot)
        if route != first.route:
            self.order.remove(first.entry)
            self.order.add(first.entry, route)
        return route != first.route

    def hold(self, first: Candidate, gate: Gate) -> None:
        """Set aside the lane that `first` named, for a cause that is no limit."""
        first.entry.refused_at = None
        self._set_aside(first, gate)
        self._free(self.claims.drop(first.entry))

    def refuse(self, first: Candidate, gates: list[Gate], now: float) -> None:
        """Set aside the lane that `first` named. Of these limits' gates, the last has no room for it."""
        self._set_aside(first, gates[-1])
        self._free(self.claims.note_refusal(first.entry, gates, now))

    def gates_holding(self, job: str) -> Iterator[Gate]:
        seen: set[Gate] = set()
        for entry in self._entries.values():
            if entry.held_at and entry.lane.job == job and (gate := entry.held_at[0]) not in seen:
                seen.add(gate)
                yield gate

    def highest_priority(self, job: str, queue: str) -> int | None:
        heads = (each.head for lane, each in self._entries.items() if (lane.job, lane.queue) == (job, queue))
        return max((-head[0] for head in heads), default=None)

    def heads_from(self, first: Candidate) -> Iterator[tuple[Lane, Rank]]:
        """The lane that `first` named and those that are likely to go soon after it, with their heads."""
        held_at = first.entry.held_at
        entries = self.held[held_at[0]][held_at[1]] if held_at else self.order.entries_from(first)
        return ((entry.lane, entry.head) for entry in entries)

    def is_outranked(self, priority: int, kind: WorkerKind) -> bool:
        """Whether a run of a higher priority waits for that kind of worker."""
        first = self.order.first(kind)
        return first is not None and first.entry.head[0] < -priority

    def slots_in_line(self) -> Iterator[tuple[Lane, Rank]]:
        """The first ranks of the slots' runs that only lack a worker, oldest lane first."""
        return (
            (lane, entry.head) for lane, entry in self._entries.items() if lane.is_slot and not entry.held_at
        )

    def lapse_claims(self, now: float) -> None:
        while entry := self.claims.lapsed(now):
            self._free(self.claims.drop(entry))

    def reopen(self, gate: Gate) -> None:
        """Let the first lane of each route try the gate. When that lane has moved on, the next follows."""
        for entry in self._firsts_at(gate):
            if entry.seat is None:
                self._enter(entry)

    def note_slot_passed(self, gate: Gate) -> None:
        """A lane that loses the gate's room to a slot counts as one itself, or slots could always take it."""
        for entry in *self._firsts_at(gate), self.claims.by_gate.get(gate):
            if entry and not entry.is_slot:
                entry.counts_as_slot = True
                self.order.remove(entry)
                self._enter(entry)

    def _firsts_at(self, gate: Gate) -> list[Entry]:
        return [line.first()[2] for line in self.held.get(gate, {}).values()]

    def _free(self, unclaimed: list[Gate]) -> None:
        for gate in unclaimed:
            self.places_freed += gate in self.held
            self.reopen(gate)

    def _set_aside(self, first: Candidate, gate: Gate) -> None:
        """The lane waits until it is the first at the gate and that reopens."""
        entry = first.entry
        self.order.remove(entry)
        held_at = gate, first.route._replace(is_slot=entry.lane.is_slot)
        if entry.held_at != held_at:
            self._leave_gate(entry)
            entry.held_at = held_at
            lines = self.held.setdefault(gate, {})
            lines.setdefault(held_at[1], Line()).put(entry, entry.seniority)

    def _enter(self, entry: Entry) -> None:
        if entry.seat:
            self.order.update(entry)
        else:
            self.order.add(entry, self._route_of(entry.lane, entry.is_slot))

    def _leave_gate(self, entry: Entry) -> None:
        if entry.held_at is None:
            return
        gate, route = entry.held_at
        entry.held_at = None
        lines = self.held[gate]
        lines[route].remove(entry)
        if not lines[route]:
            del lines[route]
        if not lines:
            del self.held[gate]
        self.reopen(gate)
