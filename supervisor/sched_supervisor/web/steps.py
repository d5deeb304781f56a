"""A workflow's steps are laid out on a time axis, with the waits and the messages between them.

A job with many steps takes one row, so the chart stays small however large the workflow is.
"""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import pairwise
from typing import Literal, NamedTuple

from starlette.requests import Request

from sched_jobs import AsyncClient
from sched_protocol.durations import DAY, HOUR, MINUTE
from sched_protocol.records import MessageInfo, RunInfo, RunState, RunStatus
from sched_protocol.requests import CHUNK, ListRuns, Selector

from .queries import chunks, client_of
from .scans import Finding, scan

_READ_SECONDS = 0.4
_MOST_PLAIN = 12
"""More steps of one job than this share a row, and so do more waits or messages."""
_MOST_ROWS = 60
_NOTABLE: tuple[RunState, ...] = ("failed", "running", "queued", "cancelled")
_NOTABLE_EACH = 2
_MOST_STRETCHES = 100
_LEAST_WAIT = 0.25
"""A shorter pause between steps is only the time that a replay takes."""
_MOST_TICKS = 5
_TICKS = [
    *(digit * 10.0**power for power in range(-3, 1) for digit in (1, 2, 5)),
    *(count * unit for unit in (1, MINUTE) for count in (10, 15, 30, 60, 120, 300)),
    *(count * HOUR for count in (12, 24)),
    *(digit * 10**power * DAY for power in range(7) for digit in (2, 5, 10)),
]

Stretch = tuple[float, float]


@dataclass
class JobSteps:
    """This sums up a workflow's steps of one job."""

    states: Counter[RunState] = field(default_factory=Counter)
    waiting: list[Stretch] = field(default_factory=list)
    running: list[Stretch] = field(default_factory=list)
    newest: dict[RunState, list[RunInfo]] = field(default_factory=dict)

    def add(self, newest_first: Sequence[RunInfo], now: float) -> None:
        rows = [_step_row(step, now) for step in newest_first]
        self.waiting = _joined([*self.waiting, *(each for row in rows for each in row.waiting)])
        self.running = _joined([*self.running, *(each for row in rows for each in row.running)])
        for step in newest_first:
            self.states[step.state] += 1
            if len(kept := self.newest.setdefault(step.state, [])) < _MOST_PLAIN:
                kept.append(step)


Steps = dict[str, JobSteps]


class Row(NamedTuple):
    kind: Literal["step", "part", "job", "wait", "waits", "present", "message", "messages"]
    """A part is a step that is shown below its job's row, and the present is the wait that goes on."""
    waiting: Sequence[Stretch] = ()
    running: Sequence[Stretch] = ()
    subject: RunInfo | MessageInfo | tuple[str, Counter[RunState]] | None = None

    @property
    def start(self) -> float:
        return min(start for start, _ in (*self.waiting, *self.running))

    @property
    def end(self) -> float:
        return max(end for _, end in (*self.waiting, *self.running))


class Chart(NamedTuple):
    rows: list[Row]
    start: float
    end: float
    steps: int

    def percent(self, seconds: float) -> float:
        return round(100 * seconds / max(self.end - self.start, 1e-3), 2)

    def ticks(self) -> list[float]:
        """Round lengths of time from the start."""
        length = self.end - self.start
        step = min(step for step in _TICKS if length / step <= _MOST_TICKS)
        return [step * count for count in range(1, _MOST_TICKS + 1) if step * count < 0.92 * length]


async def read(request: Request, status: RunStatus) -> Finding[Steps]:
    """A status has only the newest steps of a large workflow."""
    if len(status.steps) > CHUNK:
        # Once it has moved on, an earlier reading would show steps under way that have long ended.
        key = "steps", status.id, status.finished, status.awaited_message
        return await scan(request, key, _walk(client_of(request), status.id), _READ_SECONDS)
    now = time.time()
    return Finding(add_steps({}, status.steps[::-1], now), now, is_done=True)


def chart(run: RunStatus, found: Finding[Steps], messages: Sequence[MessageInfo]) -> Chart | None:
    starts = [attempt.started_at for attempt in run.history] + [run.started_at]
    if not (began := min((start.timestamp() for start in starts if start), default=None)):
        return None
    now = found.began_at
    ended = run.finished_at.timestamp() if run.finished and run.finished_at else now
    sent = [Row("message", [(each.sent_at.timestamp(),) * 2], subject=each) for each in messages]
    blocks = [[row] for row in _fewer(sent, "messages")] + _step_blocks(found.value, now)
    busy = _joined(each for steps in found.value.values() for each in (*steps.waiting, *steps.running))
    # The oldest steps are read last, and until then nothing is known of the time before the others.
    known_from = began if found.is_done or not busy else busy[0][0]
    instants = [known_from, *(row.start for row in sent), ended]
    edges = [*busy, *((instant, instant) for instant in instants if instant >= known_from)]
    pauses = [(end, min(start, ended)) for (_, end), (start, _) in pairwise(_joined(edges))]
    if run.waits_for and pauses and pauses[-1][1] == ended and not found.as_of:
        blocks.append([Row("present", [pauses.pop()])])
    waits = [Row("wait", [pause]) for pause in pauses if pause[1] - pause[0] >= _LEAST_WAIT]
    blocks += [[row] for row in _fewer(waits, "waits")]
    rows = [row for block in sorted(blocks, key=lambda block: block[0].start) for row in block]
    start = min([began, *(row.start for row in rows)])
    end = max([ended, *(row.end for row in rows)])
    return Chart(rows, start, end, sum(steps.states.total() for steps in found.value.values()))


async def _walk(client: AsyncClient, run: int) -> AsyncIterator[Steps]:
    steps: Steps = {}
    now = time.time()
    async for chunk in chunks(client, ListRuns(Selector(parent=run))):
        yield add_steps(steps, chunk.runs, now)


def add_steps(steps: Steps, newest_first: Iterable[RunInfo], now: float) -> Steps:
    by_job = defaultdict[str, list[RunInfo]](list)
    for step in newest_first:
        by_job[step.job].append(step)
    for job, runs in by_job.items():
        steps.setdefault(job, JobSteps()).add(runs, now)
    return steps


def _step_blocks(steps: Steps, now: float) -> list[list[Row]]:
    """A block is one step, or a job's row with a few of its steps that have not succeeded."""
    plain = [count for each in steps.values() if (count := each.states.total()) <= _MOST_PLAIN]
    most = _MOST_PLAIN if sum(plain) <= _MOST_ROWS else 1
    singles: list[RunInfo] = []
    blocks = []
    for job, each in steps.items():
        if each.states.total() <= most:
            singles += (step for kept in each.newest.values() for step in kept)
        else:
            parts = [step for state in _NOTABLE for step in each.newest.get(state, [])[:_NOTABLE_EACH]]
            summary = Row("job", each.waiting, each.running, (job, each.states.copy()))
            blocks.append([summary, *(_step_row(step, now)._replace(kind="part") for step in parts)])
    return [[_step_row(step, now)] for step in sorted(singles, key=lambda step: step.id)] + blocks


def _step_row(step: RunInfo, now: float) -> Row:
    """Only its last attempt counts as running. A child workflow runs until it ends, through its waits."""
    queued = step.enqueued_at.timestamp()
    end = max(step.finished_at.timestamp() if step.finished and step.finished_at else now, queued)
    if not step.started_at or (step.state == "queued" and not step.waits_for):
        return Row("step", [(queued, end)], subject=step)
    started = min(max(step.started_at.timestamp(), queued), end)
    return Row("step", [(queued, started)], [(started, end)], step)


def _fewer(rows: list[Row], kind: Literal["waits", "messages"]) -> list[Row]:
    return rows if len(rows) <= _MOST_PLAIN else [Row(kind, [each for row in rows for each in row.waiting])]


def _joined(stretches: Iterable[Stretch]) -> list[Stretch]:
    """Join those that overlap and, if there are still too many to draw, those that are closest."""
    joined: list[Stretch] = []
    for start, end in sorted(stretches):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    if len(joined) <= _MOST_STRETCHES:
        return joined
    gaps = [(end, start) for (_, end), (start, _) in pairwise(joined)]
    kept = sorted(nlargest(_MOST_STRETCHES - 1, gaps, key=lambda gap: gap[1] - gap[0]))
    edges = [joined[0][0], *(edge for gap in kept for edge in gap), joined[-1][1]]
    return [*zip(edges[::2], edges[1::2], strict=True)]
