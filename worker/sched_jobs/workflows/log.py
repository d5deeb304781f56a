"""A log is indexed here for one replay, which takes each call and each answer out of it once."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from sched_protocol.workflows import (
    Calls,
    CancelAsked,
    MessageSent,
    Replayed,
    Retried,
    RunEnded,
    SleepMark,
    TimeUp,
    Wait,
    read_log,
)

from .keys import show
from .retries import forgiven, note_handled
from .sleeps import Sleeps


class Cancel(Struct):
    """A deploy may add steps above the wait that a cancel has interrupted, and they must not raise it."""

    position: int
    awaited: int | str | SleepMark | None
    """It is None once the replay has come to that wait."""
    seen: int
    """The entries from here on came during the wait."""

    def interrupts(self, wait: Wait | None) -> bool:
        """No wait for a message is passed over, as the cancel would then wait with it."""
        if (awaited := self.awaited) is None or (wait and (wait.message or awaited in wait.runs)):
            return True
        marks = (
            zip(wait.sleep, awaited, strict=True) if wait and wait.sleep and type(awaited) is tuple else ()
        )
        return any(new == old for new, old in marks)


class Log:
    """Entries go by their position, and calls by their number in the order in which they were first made."""

    def __init__(self, data: bytes | None) -> None:
        self.entries, self.size = read_log(data)
        self.answers: list[Any] = []
        """Each call has the id of its step, or the packed value of its effect."""
        self.positions: list[int] = []
        """Each call has the position at which it was recorded."""
        self.ends: dict[int, int] = {}
        """The position of each run's end, by its id."""
        self.messages = defaultdict[str, deque[int]](deque)
        """By name, they have the messages and the timeouts of the waits for one."""
        self.timeouts = defaultdict[tuple[int, ...], deque[int]](deque)
        self.cancels = deque[Cancel]()
        self.sleeps = Sleeps()
        self.handled: set[int] = set()
        self.to_rerun: dict[int, int] = {}
        """The position of each step's forgiven end, until a replay has asked for it to run again."""
        self.revived: set[int] = set()
        """A clean-up has cancelled these, and a retry has undone that."""
        self.fan_out_waits = Counter[int]()
        """It counts the waits in each fan-out since the workflow last did anything else."""
        self.waits = 0
        self.news_from = -1
        """No replay that ended in a wait has seen the entries from here on."""
        self.accepts_changes = False
        self._groups: list[tuple[int, Calls]] = []
        """Each follows the number of its first call."""
        self._unclaimed: dict[str, dict[bytes, list[int]]] = {}
        self._excused: set[int] = set()
        self._last_wait: Replayed | None = None
        self._blamed: set[int] = set()
        self._index(forgiven(self.entries) if Retried in map(type, self.entries) else set())

    def merge_aliases(self, job: str, aliases: Sequence[str]) -> None:
        for alias in aliases:
            for key, numbers in self._unclaimed.pop(alias, {}).items():
                merged = self._unclaimed.setdefault(job, {})
                merged[key] = sorted(merged.get(key, []) + numbers, reverse=True)

    def find(self, subject: str, key: bytes) -> list[int] | None:
        """The numbers of the equal calls that are unclaimed, the earliest last. Pop one to claim it."""
        calls = self._unclaimed.get(subject)
        return calls.get(key) if calls else None

    def unclaimed(self, subject: str | None = None) -> list[int]:
        subjects = self._unclaimed.values() if subject is None else [self._unclaimed.get(subject, {})]
        numbers = (number for calls in subjects for equal in calls.values() for number in equal)
        return sorted(number for number in numbers if number not in self._excused)

    def unclaimed_by_key(self) -> Iterator[tuple[str, bytes, int]]:
        """Each call's subject, key and number."""
        for subject, calls in self._unclaimed.items():
            for key, equal in calls.items():
                yield from ((subject, key, number) for number in equal if number not in self._excused)

    def describe(self, number: int) -> str:
        start, calls = next(group for group in reversed(self._groups) if group[0] <= number)
        call = describe_call(calls, number - start)
        return call if calls.values else f"{call}, run {self.answers[number]}"

    def fan_out_of(self, run: int) -> list[int]:
        """The ids of the steps of its job that one replay has started with it."""
        steps = [(start, calls) for start, calls in self._groups if calls.values is None]
        for start, calls in reversed(steps):
            if run in self.answers[start : start + len(calls.keys)]:
                return [
                    part
                    for first, others in steps
                    if others.subject == calls.subject and self.positions[first] == self.positions[start]
                    for part in self.answers[first : first + len(others.keys)]
                ]
        return []

    def _index(self, passed_over: set[int]) -> None:
        repeated = []
        for position, entry in enumerate(self.entries):
            if position in passed_over:
                if type(entry) is RunEnded:
                    self.to_rerun[entry.run] = position
            elif type(entry) is RunEnded:
                if self.ends.setdefault(entry.run, position) != position:
                    repeated.append((entry.run, position))
            elif type(entry) is Replayed:
                self._index_replay(position, entry)
            elif type(entry) is MessageSent:
                self.messages[entry.name].append(position)
            elif type(entry) is TimeUp:
                self._index_time_up(position, entry)
            elif type(entry) is CancelAsked:
                last = self._last_wait
                self.cancels.append(Cancel(position, last.awaited if last else None, self.news_from))
            elif type(entry) is Retried:
                self.accepts_changes = entry.accepts_changes
                self._last_wait = None
        for run, position in repeated:  # A failed step was retried by itself before the workflow had looked.
            first = self.entries[self.ends[run]]
            if type(first) is RunEnded and first.state != "succeeded" and self.ends[run] not in self.handled:
                self.ends[run] = position
        if passed_over and self._last_wait is None:  # What follows a forgiven failure is new.
            self.news_from = min([self.news_from, *(self._blamed & passed_over)])
        for start, calls in reversed(self._groups):
            by_key = self._unclaimed.setdefault(calls.subject, {})
            for place in reversed(range(len(calls.keys))):
                by_key.setdefault(calls.keys[place], []).append(start + place)

    def _index_time_up(self, position: int, entry: TimeUp) -> None:
        if entry.sleep:
            self.sleeps.marks[position] = entry.sleep
        elif entry.message:
            self.messages[entry.message].append(position)
        else:
            self.timeouts[*entry.runs].append(position)
            self.fan_out_waits.clear()

    def _index_replay(self, position: int, entry: Replayed) -> None:
        notes = entry.notes
        steps = 0
        for calls in notes.calls:
            count = len(calls.keys)
            self._groups.append((len(self.answers), calls))
            self.answers += calls.values or entry.runs[steps : (steps := steps + count)]
            self.positions += [position] * count
        if notes.is_wait:
            self.waits += 1
            self.news_from = notes.seen
        if notes.revived or self.revived:
            self.revived = self.revived.difference(entry.cancelled).union(notes.revived)
        self._last_wait = entry if notes.is_wait else None
        if notes.fan_out:
            self.fan_out_waits[notes.fan_out] += 1
        elif self.fan_out_waits:
            self.fan_out_waits.clear()
        if notes.handled or notes.blamed or notes.excused or notes.reruns or notes.slept:
            note_handled(self.handled, notes)
            self._blamed = set(notes.blamed)
            self._excused.update(notes.excused)
            for run in notes.reruns:
                self.to_rerun.pop(run, None)
            self.sleeps.next_calls.update(notes.slept)
        self.accepts_changes = False


def describe_call(calls: Calls, place: int) -> str:
    name = calls.subject if calls.values is None else calls.subject.partition("(")[0]
    return f"{name}({show(calls.keys[place], calls.previews[place]).strip()})"
