"""A log is indexed here for one replay, which takes each call and each answer out of it once."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from sched_protocol.workflows import (
    DELETED,
    AnyEntry,
    Calls,
    CancelAsked,
    MessageSent,
    Replayed,
    Retried,
    RunEnded,
    SleepMark,
    TimeUp,
    read_log,
)

from .keys import show

SEND, CANCEL = "send()", "cancel()"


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
        self.cancels = deque[int]()
        self.handled: set[int] = set()
        self.to_rerun: set[int] = set()
        self.fan_out_waits = Counter[int]()
        self.waits = 0
        self.news_from = -1
        """No replay that ended in a wait has seen the entries from here on."""
        self.accepts_changes = False
        self._groups: list[tuple[int, Calls]] = []
        """Each follows the number of its first call."""
        self._unclaimed: dict[str, dict[bytes, list[int]]] = {}
        self._excused: set[int] = set()
        self._sleeps = OrderedDict[int, SleepMark]()
        self._index(self._forgiven() if Retried in map(type, self.entries) else set())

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

    def describe(self, number: int) -> str:
        start, calls = next(group for group in reversed(self._groups) if group[0] <= number)
        call = describe_call(calls, number - start)
        return call if calls.values else f"{call}, run {self.answers[number]}"

    def find_sleep(self, anchor: int, length: float | None) -> int | None:
        """It is the one after the same call, whatever its length now is, or else one of the same length."""
        for index, wanted in enumerate((anchor, length)):
            for position, mark in self._sleeps.items():
                if mark[index] == wanted:
                    return position
        return None

    def claim_sleep(self, position: int) -> None:
        del self._sleeps[position]

    @property
    def unclaimed_sleeps(self) -> int:
        return len(self._sleeps)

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

    def _index(self, forgiven: set[int]) -> None:
        for position, entry in enumerate(self.entries):
            if position in forgiven:
                if type(entry) is RunEnded:
                    self.to_rerun.add(entry.run)
            elif type(entry) is RunEnded:
                self.ends.setdefault(entry.run, position)
            elif type(entry) is Replayed:
                self._index_replay(position, entry)
            elif type(entry) is MessageSent:
                self.messages[entry.name].append(position)
            elif type(entry) is TimeUp:
                if entry.sleep:
                    self._sleeps[position] = entry.sleep
                else:
                    (self.messages[entry.message] if entry.message else self.timeouts[*entry.runs]).append(
                        position
                    )
            elif type(entry) is CancelAsked:
                self.cancels.append(position)
            elif type(entry) is Retried:
                self.accepts_changes = entry.accepts_changes
        lost = self._lost_steps(forgiven)
        lost_at = max((self.ends[run] for run in lost), default=0)
        for start, calls in reversed(self._groups):
            if self.positions[start] < lost_at and calls.subject in (SEND, CANCEL):  # They may name one.
                self._excused.update(range(start, start + len(calls.keys)))
            by_key = self._unclaimed.setdefault(calls.subject, {})
            for place in reversed(range(len(calls.keys))):
                if not (lost and self.answers[start + place] in lost):
                    by_key.setdefault(calls.keys[place], []).append(start + place)

    def _lost_steps(self, forgiven: set[int]) -> set[int]:
        """These steps were to run again, and have been deleted. Their calls count as new."""
        runs = {entry.run for position in forgiven if type(entry := self.entries[position]) is RunEnded}
        ends = [self.entries[self.ends[run]] for run in runs if run in self.ends]
        deleted = [end.run for end in ends if type(end) is RunEnded and end.reason == DELETED]
        return {run for run in deleted if self._can_start_anew(run)}

    def _can_start_anew(self, run: int) -> bool:
        """A new call would undo a timeout of the old one, and meet a cancel sooner than that did."""
        if any(run in runs for runs in self.timeouts):
            return False
        if not self.cancels:
            return True
        called_at, deleted_at = self.positions[self.answers.index(run)], self.ends[run]
        replays = ((at, entry) for at, entry in enumerate(self.entries) if type(entry) is Replayed)
        renewed_at = next((at for at, entry in replays if entry.notes.seen > deleted_at), len(self.entries))
        return not any(called_at < cancel < renewed_at for cancel in self.cancels)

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
        if notes.fan_out:
            self.fan_out_waits[notes.fan_out] += 1
        if notes.handled or notes.blamed or notes.excused or notes.reruns:
            self.handled.update(notes.handled)
            self.handled.difference_update(notes.blamed)
            self._excused.update(notes.excused)
            self.to_rerun.difference_update(notes.reruns)
        self.accepts_changes = False

    def _forgiven(self) -> set[int]:
        """A retry forgives the failures, timeouts and cancels that the workflow had not gone on from."""
        forgiven: set[int] = set()
        handled: set[int] = set()
        blamed: set[int] = set()
        cancelled: set[int] = set()
        retried_at = None

        def forgive(seen: int) -> Iterator[int]:
            """A step that fails before the retry's first replay is forgiven too, but not a new cancel."""
            for position, entry in enumerate(self.entries[:seen]):
                is_new_cancel = type(entry) is CancelAsked and position > (retried_at or 0)
                is_undone = position in blamed or _is_failure(entry, cancelled)
                if is_undone and not (position in handled or is_new_cancel):
                    yield position

        for position, entry in enumerate(self.entries):
            if type(entry) is Retried:
                retried_at = position
            elif type(entry) is Replayed:
                if retried_at is not None:
                    forgiven.update(forgive(entry.notes.seen))
                    retried_at = None
                handled.update(entry.notes.handled)
                handled.difference_update(entry.notes.blamed)
                blamed = set(entry.notes.blamed)
                cancelled.update(entry.cancelled)
        return forgiven if retried_at is None else forgiven.union(forgive(len(self.entries)))


def describe_call(calls: Calls, place: int) -> str:
    return f"{calls.subject.removesuffix('()')}({show(calls.keys[place], calls.previews[place]).strip()})"


def _is_failure(entry: AnyEntry, cancelled: set[int]) -> bool:
    """A step that the workflow has cancelled itself is no failure."""
    if type(entry) is RunEnded:
        return entry.state != "succeeded" and entry.run not in cancelled
    return type(entry) is CancelAsked or (type(entry) is TimeUp and not entry.sleep)
