"""Workflows live through a storm on messages. Their steps' lines and the store then give the verdict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from random import Random
from typing import NamedTuple

from sched_jobs import Client, Run

_AT_A_TIME = 4
_MESSAGES = 5
PARTS = [f"part-{part}" for part in range(10)]


class Ended(NamedTuple):
    """This is what the store has of a workflow."""

    result: list[str] | None
    steps: set[int]


class Workflows:
    def __init__(self, client: Client, random: Random) -> None:
        self._client = client
        self._random = random
        self._runs: list[Run] = []
        self.sent: dict[int, list[str]] = {}
        """The messages of each workflow, by its number."""
        self.left_in_inbox = 0
        self._open: list[int] = []

    def feed(self) -> None:
        """Send each open workflow a message. One that has had enough makes way for a new one."""
        while len(self._open) < _AT_A_TIME:
            self._open.append(number := len(self._runs))
            self._runs.append(self._client.enqueue("flow", number))
            self.sent[number] = []
        for number in [*self._open]:
            self.sent[number].append(message := f"message-{len(self.sent[number])}")
            self._send(number, message)
            if self._random.random() < 1 / _MESSAGES:
                self._end(number)

    def end_all(self) -> None:
        for number in [*self._open]:
            self._end(number)

    def read_store(self) -> dict[int, Ended]:
        return {
            number: Ended(run.status().result, {step.id for step in run.status().steps})
            for number, run in enumerate(self._runs)
        }

    def _end(self, number: int) -> None:
        self._open.remove(number)
        self._send(number, "end")

    def _send(self, number: int, message: str) -> None:
        self.left_in_inbox += self._runs[number].send("news", message) is None


def judge_workflows(
    evidence: Iterable[str], sent: Mapping[int, list[str]], ended: Mapping[int, Ended]
) -> Iterator[tuple[str, int]]:
    """Yields each fault with its workflow. A step may be attempted again, but only as the same run."""
    executed = defaultdict(set)
    for number, mark, subject, run in map(str.split, evidence):
        executed[int(number)].add((mark, subject, int(run)))
    for number, messages in sent.items():
        result, stored = ended[number]
        marks, subjects, runs = ({step[field] for step in executed[number]} for field in range(3))
        if result is None:
            yield "workflow did not succeed", number
        elif [token.split()[-1] for token in result] != messages + PARTS:
            yield "messages lost, doubled or reordered", number
        elif len(marks) > 1:
            yield "recorded value changed", number
        elif subjects != {*messages, *PARTS} or len(runs) != len(subjects) or runs != stored:
            yield "a step is not one run", number
