"""Each replay's story is held to the promises of workflows, and to the story of the last committed replay."""

from collections import Counter, defaultdict
from contextvars import copy_context
from dataclasses import dataclass, field
from itertools import takewhile
from math import inf

from sched_jobs import RunFailed
from sched_protocol.pool.messages import Outcome, Task
from sched_protocol.values import unpack
from sched_protocol.workflows import Notes, Replayed, Retried, decode_commands, read_log
from sched_worker.child.attempt import Attempt

from .broken import require
from .workflows import WORKFLOWS, Line, Story, current_story
from .world import World

_SETBACKS = ("failed", "timed out", "cancelled")
_COUNTED = {
    "slept": "sleep ended",
    "timed out": "wait timed out",
    "received": "message received",
    "won": "race won",
    "recorded": "value recorded",
    "cleaned up": "workflow cleaned up",
}


@dataclass
class Flow:
    """This is what is known of one workflow, from its replays."""

    replays: list[tuple[Notes, Story]] = field(default_factory=list)
    waits: dict[int, float] = field(default_factory=dict)
    """By place, when a replay first came to each wait."""
    counted: set[tuple[int, str]] = field(default_factory=set)


class Stories:
    def __init__(self, world: World) -> None:
        self._world = world
        self.flows: defaultdict[int, Flow] = defaultdict(Flow)
        self.stored: dict[str, int] = {}
        """By its token or name, the id of each step and workflow that has been committed."""
        self.sent_at: dict[tuple[str, int], float] = {}
        """By its workflow's name and its number, when a supervisor acknowledged each message."""
        self._asked: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._successes: dict[str, Story] = {}

    def replay(self, task: Task) -> Outcome:
        self._world.happened["replay"] += 1
        story = Story(self._world.random.random)
        scope = copy_context()
        scope.run(current_story.set, story)
        attempt = Attempt(task, WORKFLOWS[task.job], lambda _: None, lambda: self._world.wall)
        outcome = scope.run(attempt.run)
        outcome.traceback = None  # It has this checkout's paths, and its size would sway the seed.
        flow = self.flows[task.run]
        self._check_lines(flow, story)
        self._check_against_log(flow, story, task.log)
        is_expected = isinstance(attempt.exception, RunFailed | TimeoutError | None)
        require(is_expected, f"workflow {task.run} broke down: {outcome.error}")
        flow.replays.append((decode_commands(outcome.commands).notes, story))
        if outcome.ending == "succeeded":
            self._successes[story.token] = story
        return outcome

    def check_success(self, outcome: Outcome) -> None:
        """The last replay leaves no entry in the log."""
        self._world.happened["workflow succeeded"] += 1
        self._check_started(self._successes[unpack(outcome.result)])

    def asked_of(self, name: str) -> Counter[str]:
        """An operator's actions on a workflow and all of its steps, whose names begin with its own."""
        return self._asked[name.partition(" ")[0]]

    def _check_lines(self, flow: Flow, story: Story) -> None:
        now = self._world.monotonic
        received = story.told("received")
        require(received == [*range(len(received))], f"{story.name} received the messages {received}")
        for asked, given in story.told("result"):
            require(asked == given, f"the step {asked} has the result of {given}")
        seconds = None
        for place, kind, value in story.lines:
            if kind == "waits":
                flow.waits.setdefault(place, now)
                seconds = value
            elif kind in ("slept", "timed out"):
                has_lasted = seconds and self._world.has_lasted(seconds, flow.waits[place], now)
                require(has_lasted, f"{story.name} {kind} too early at move {place}")
            if kind == "listens for" and Line(place, "timed out", None) in story.lines:
                was_there = self.sent_at.get((story.name, value), inf) < flow.waits[place]
                require(not was_there, f"{story.name} missed its message {value}")
            if kind in _COUNTED and (place, kind) not in flow.counted:
                flow.counted.add((place, kind))
                self._world.record(_COUNTED[kind], story.name)

    def _check_against_log(self, flow: Flow, story: Story, log: bytes | None) -> None:
        is_retried = False
        for entry in reversed(read_log(log)[0]):
            is_retried |= type(entry) is Retried
            if type(entry) is Replayed:
                committed = next(told for notes, told in reversed(flow.replays) if notes == entry.notes)
                self._check_started(committed)
                self._check_same(committed, story, is_retried)
                return

    def _check_same(self, committed: Story, story: Story, is_retried: bool) -> None:
        """A retry may mend a setback, but only an operator's retry undoes a cancel."""
        lines: list[Line] = committed.lines
        if is_retried:
            is_undone = committed.told("cancelled") and not story.told("cancelled")
            is_asked = self.asked_of(story.name)["retry"]
            require(is_asked or not is_undone, f"{story.name} went on after its cancel")
            lines = [*takewhile(lambda line: line.kind not in _SETBACKS, lines)]
        for old, new in zip(lines, story.lines, strict=False):
            if is_retried and new.kind == "cancelled":
                return
            require(old == new, f"{story.name} has changed its story from {old} to {new}")
        require(is_retried or len(story.lines) >= len(lines), f"{story.name} waits again for what it had")

    def _check_started(self, committed: Story) -> None:
        for tokens in committed.told("started"):
            require(all(token in self.stored for token in tokens), f"a step was lost among {tokens}")
