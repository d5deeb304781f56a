"""A pool's facts from when they happen until they are committed, given out a bounded portion at a time."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sched_protocol.limits import MIB

from .messages import Announced, Ended, Fact, Outcome, Reached, Wrote

_RECORD_BYTES = 1024
"""What a fact or an outcome counts for beside its contents, so that a bound on bytes is one on rows too."""


class Load(NamedTuple):
    size: int
    writes: int
    """Of what the engine stores one by one: output, progress, and outcomes other than successes."""


PORTION = Load(4 * MIB, 500)
"""So much is out at a time, unless one fact alone is more. It is little enough for one commit."""

_JOINED_CHARACTERS = 64 * 1024


@dataclass(slots=True)
class _Entry:
    fact: Fact
    size: int
    writes: int
    is_roll_call: bool = False


class Backlog:
    def __init__(self, inherited: Iterable[Fact], portion: Load) -> None:
        """The `inherited` facts count for nothing, so they are never parted from the first portion."""
        self._portion = portion
        self._waiting: deque[_Entry] = deque(_Entry(fact, 0, 0) for fact in inherited)
        self._unsent_output: dict[tuple[int, int], _Entry] = {}
        """The last of each attempt, if it has never been given out and so may still grow."""
        self._unsent_progress: dict[tuple[int, int], _Entry] = {}
        """Likewise. Only the latest counts, so it takes the place of the one before."""
        self._out: deque[tuple[int, _Entry]] = deque()
        """With the number of its report."""
        self._size_out = self._writes_out = 0
        self.sizes: Counter[type[Fact]] = Counter()
        """Of all that is uncommitted, by kind."""
        self.added, self.committed = len(self._waiting), 0
        """How many entries ever were, beside those of roll calls."""
        self.has_roll_call = False
        """Whether one is uncommitted."""

    @property
    def is_empty(self) -> bool:
        return not (self._waiting or self._out)

    @property
    def is_all_out(self) -> bool:
        return not self._waiting

    @property
    def can_give(self) -> bool:
        if not self._waiting:
            return False
        first = self._waiting[0]
        return not self._size_out or self._fits(self._size_out + first.size, self._writes_out + first.writes)

    def add(self, fact: Fact) -> None:
        if type(fact) is Wrote and self._join_output(fact):
            return
        size, writes = _load_of(fact)
        if type(fact) is Reached and (entry := self._unsent_progress.get((fact.run, fact.attempt))):
            self.sizes[Reached] += size - entry.size
            entry.fact, entry.size = fact, size
            return
        if type(fact) is Ended and len(fact.outcomes) > 1 and not self._fits(size, writes):
            for outcome in fact.outcomes:
                self.add(Ended(fact.worker, [outcome]))
            return
        self._waiting.append(_Entry(fact, size, writes))
        if type(fact) is Wrote:
            self._unsent_output[fact.run, fact.attempt] = self._waiting[-1]
        elif type(fact) is Reached:
            self._unsent_progress[fact.run, fact.attempt] = self._waiting[-1]
        self.sizes[type(fact)] += size
        self.added += 1

    def add_roll_call(self, facts: Iterable[Fact]) -> None:
        """Its facts count for nothing, so they go out together."""
        self._waiting += [_Entry(fact, 0, 0, is_roll_call=True) for fact in facts]
        self.has_roll_call = True

    def give(self, report: int) -> list[Fact]:
        """The next facts, as far as those that are already out leave room."""
        facts = []
        while self.can_give:
            entry = self._waiting.popleft()
            self._out.append((report, entry))
            self._size_out += entry.size
            self._writes_out += entry.writes
            facts.append(fact := entry.fact)
            if type(fact) is Wrote:
                self._unsent_output.pop((fact.run, fact.attempt), None)
            elif type(fact) is Reached:
                self._unsent_progress.pop((fact.run, fact.attempt), None)
        return _join_endings(facts) if len(facts) > 1 else facts

    def commit(self, report: int) -> None:
        """Forget what was given for this report and those before it."""
        while self._out and self._out[0][0] <= report:
            _, entry = self._out.popleft()
            self._size_out -= entry.size
            self._writes_out -= entry.writes
            self.sizes[type(entry.fact)] -= entry.size
            if entry.is_roll_call:
                self.has_roll_call = False
            else:
                self.committed += 1

    def rewind(self) -> None:
        """Give again what is out, but for a roll call, which the next one outdates."""
        self._waiting.extendleft(entry for _, entry in reversed(self._out))
        self._waiting = deque(entry for entry in self._waiting if not entry.is_roll_call)
        self._out.clear()
        self._size_out = self._writes_out = 0

    def _join_output(self, wrote: Wrote) -> bool:
        """Many runs that print line by line would otherwise outrun the writes that a portion allows."""
        entry = self._unsent_output.get((wrote.run, wrote.attempt))
        if entry is None or entry.size + len(wrote.text) > _JOINED_CHARACTERS:
            return False
        assert type(entry.fact) is Wrote
        entry.fact = Wrote(wrote.run, wrote.attempt, wrote.position, entry.fact.text + wrote.text)
        entry.size += len(wrote.text)
        self.sizes[Wrote] += len(wrote.text)
        return True

    def _fits(self, size: int, writes: int) -> bool:
        return size <= self._portion.size and writes <= self._portion.writes


def size_of(outcome: Outcome) -> int:
    """Of its contents."""
    return len(outcome.result or b"") + len(outcome.error or "") + len(outcome.traceback or "")


def _load_of(fact: Fact) -> tuple[int, int]:
    match fact:
        case Ended():
            size, writes = _RECORD_BYTES * len(fact.outcomes), 0
            for outcome in fact.outcomes:
                if outcome.result or outcome.ending != "succeeded" or outcome.error:
                    size += size_of(outcome)
                    writes += outcome.ending != "succeeded"
            return size, writes
        case Wrote():
            return _RECORD_BYTES + len(fact.text), 1
        case Reached():
            return _RECORD_BYTES + len(fact.progress.message or ""), 1
        case Announced():
            return _RECORD_BYTES + len(fact.data), 0
        case _:
            return _RECORD_BYTES, 0


def _join_endings(facts: list[Fact]) -> list[Fact]:
    """Runs that execute side by side end one by one, and the engine stores a list far more cheaply."""
    joined: list[Fact] = []
    latest: dict[str, Ended] = {}
    for fact in facts:
        if type(fact) is not Ended:
            latest.clear()
            joined.append(fact)
        elif fact.worker in latest:
            latest[fact.worker].outcomes += fact.outcomes
        else:
            latest[fact.worker] = Ended(fact.worker, [*fact.outcomes])
            joined.append(latest[fact.worker])
    return joined
