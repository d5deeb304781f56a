"""These are real workflows. Each follows a script of moves, and tells the story of what one replay saw."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple
from zlib import crc32

from sched_jobs import Cancelled, Retry, RunFailed, context
from sched_jobs.define.job import Job, make_job

LONGEST_WAIT = 3.0
NEWS = "news"
"""All messages have this name. Those for one workflow count up from 0."""
_TIMES = (0.05, 0.6, LONGEST_WAIT)
_NEVER = 10**6

Move = tuple[str, Any, bool]
"""It has a verb, its detail, and whether the workflow goes on from a failure of it."""


class Line(NamedTuple):
    place: int
    """That of its move in the script."""
    kind: str
    value: Any


@dataclass
class Story:
    draw: Callable[[], float]
    """It gives another value at each call."""
    name: str = ""
    place: int = 0
    lines: list[Line] = field(default_factory=list)
    _digest: int = 0

    @property
    def token(self) -> str:
        """It depends on all that the workflow has seen, so a replay that sees anything else diverges."""
        return f"{self.name} {self._digest:x}"

    def tell(self, kind: str, value: Any = None) -> None:
        self.lines.append(line := Line(self.place, kind, value))
        self._digest = crc32(repr(line).encode(), self._digest)

    def told(self, kind: str) -> list[Any]:
        return [line.value for line in self.lines if line.kind == kind]


current_story = ContextVar[Story]("story")


def draw_script(random: Random, depth: int = 0) -> list[Move]:
    def details() -> Iterator[tuple[str, Any]]:
        timeout = random.choice((None, *_TIMES))
        yield from [("step", timeout), ("receive", timeout)] * 2
        yield "fan out", random.choice((2, 3, 10))
        yield "sleep", random.choice(_TIMES)
        yield "race", timeout
        yield "record", None
        yield "share", random.choice("ab")
        yield "leave", None

    def move() -> tuple[str, Any]:
        if depth < 2 and random.random() < 0.1:
            return "child", draw_script(random, depth + 1)
        return random.choice([*details()])

    return [(*move(), random.random() < 0.6) for _ in range(random.randint(1, 3 if depth else 6))]


def messages_for(script: list[Move]) -> int:
    return sum(verb == "receive" for verb, _, _ in script)


def _follow(name, script):
    story = current_story.get()
    story.name = name
    try:
        for story.place, (verb, detail, is_caught) in enumerate(script):
            try:
                _MOVES[verb](story, detail)
            except (RunFailed, TimeoutError) as error:
                story.tell("timed out" if type(error) is TimeoutError else "failed")
                if not is_caught:
                    raise
    except Cancelled:
        story.tell("cancelled")
        story.place = len(script)
        _sleep(story, _TIMES[0])
        _collect(story, *_start(story, 1, UNDO))
        story.tell("cleaned up")
        raise
    return story.token


def _echo(token):
    """The model workers stand in for it."""


def _job(name: str, function: Callable[..., Any], **fields: Any) -> Job:
    return make_job(function, {"name": name, "max_crashes": _NEVER, **fields})


STEP, UNDO, SHARED = (_job(name, _echo) for name in ("step", "undo", "shared step"))
FLOW = _job("flow", _follow, is_workflow=True)
SOLO = _job("solo flow", _follow, is_workflow=True, concurrency=1, retry=Retry(attempts=2, backoff=0.2))
WORKFLOWS = {job.name: job for job in (FLOW, SOLO)}
SPECS = {job.name: job.spec for job in (STEP, UNDO, SHARED, FLOW, SOLO)}


def _start(story: Story, count: int, job: Job = STEP) -> list[tuple[Any, str]]:
    tokens = [f"{story.token} {part}" for part in range(count)]
    steps = job.enqueue_many([(token,) for token in tokens])
    story.tell("started", tokens)
    return [*zip(steps, tokens, strict=True)]


def _collect(story: Story, started: tuple[Any, str], timeout: float | None = None) -> None:
    step, token = started
    story.tell("result", (token, step.result(timeout)))


def _step(story: Story, timeout: float | None) -> None:
    (started,) = _start(story, 1)
    story.tell("waits", timeout)
    _collect(story, started, timeout)


def _fan_out(story: Story, count: int) -> None:
    for started in _start(story, count):
        _collect(story, started)


def _sleep(story: Story, seconds: float) -> None:
    story.tell("waits", seconds)
    context().sleep(seconds)
    story.tell("slept")


def _receive(story: Story, timeout: float | None) -> None:
    story.tell("waits", timeout)
    story.tell("listens for", len(story.told("received")))
    story.tell("received", context().receive(NEWS, timeout))


def _race(story: Story, timeout: float | None) -> None:
    steps = [step for step, _ in _start(story, 2)]
    story.tell("waits", timeout)
    story.tell("won", winner := steps.index(context().first(*steps, timeout=timeout)))
    story.tell("called off", steps[1 - winner].cancel())


def _share(story: Story, key: str) -> None:
    """Its delay lets it stand in for the steps of other workflows."""
    _collect(story, (SHARED.using(unique=key, delay=1).enqueue(key), key))


def _child(story: Story, script: list[Move]) -> None:
    name = f"{story.token} child"
    child = (SOLO if len(script) == 2 else FLOW).enqueue(name, script)
    story.tell("started", [name])
    for number in range(messages_for(script)):
        if number:
            context().sleep(_TIMES[0])
        child.send(NEWS, number)
    story.tell("result", (name, child.result().rpartition(" ")[0]))


_MOVES: dict[str, Callable[[Story, Any], object]] = {
    "step": _step,
    "fan out": _fan_out,
    "sleep": _sleep,
    "receive": _receive,
    "race": _race,
    "record": lambda story, _: story.tell("recorded", context().record(story.draw)),
    "share": _share,
    "leave": lambda story, _: _start(story, 1),
    "child": _child,
}
