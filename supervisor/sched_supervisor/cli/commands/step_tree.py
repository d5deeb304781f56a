"""`sched show` has a workflow's steps as a tree. It stays short, and leaves out what has gone well first."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import Struct

from sched_jobs import Client
from sched_protocol.records import RunInfo, RunState, RunStatus
from sched_protocol.text import clip, plural
from sched_supervisor.cli.output.wording import outcome
from sched_supervisor.cli.queries import run_pages, workflow_names

_URGENCY: tuple[RunState, ...] = ("failed", "running", "queued", "cancelled", "skipped", "succeeded")
_MOST_PLAIN = 12
"""A job with more steps than this in one workflow is summarised."""
_MOST_PARTS = 8
_MOST_BRANCHES = 40
_DEEPEST = 5
_LINES = 150
_STEPS_READ = 100_000
"""Once the tree has so many lines, or so many steps have been read, no more child workflows are opened."""
_OUTCOME_CHARACTERS = 250


class Branch(Struct):
    """A branch is one step, or stands for all the steps of a job."""

    job: str
    run: RunInfo | None = None
    counts: dict[RunState, int] = {}
    """These count the steps below it, whether or not they are shown."""
    branches: "list[Branch]" = []
    is_cut: bool = False
    """It is a workflow whose steps were not read."""

    @property
    def urgency(self) -> int:
        return min(map(_URGENCY.index, [self.run.state] if self.run else self.counts))


def read_tree(client: Client, status: RunStatus) -> Branch:
    """It goes level by level, so that one deep child does not take all the room."""
    workflows = workflow_names(client)
    root = Branch(status.job)
    unopened = deque([(root, status.id, 0)])
    lines = read = 0
    while unopened:
        branch, run, depth = unopened.popleft()
        if depth >= _DEEPEST or lines >= _LINES or read >= _STEPS_READ:
            branch.is_cut = True
            continue
        _grow(branch, chain.from_iterable(run_pages(client, {"parent": run})))
        shown = [each for child in branch.branches for each in (child, *child.branches)]
        lines += len(shown)
        read += sum(branch.counts.values())
        for each in sorted(shown, key=lambda each: each.urgency):
            if each.run and each.run.attempts and each.job in workflows:
                unopened.append((each, each.run.id, depth + 1))
    return root


def _grow(branch: Branch, newest_first: Iterable[RunInfo]) -> None:
    counts = defaultdict[str, Counter[RunState]](Counter)
    oldest = defaultdict[tuple[str, RunState], deque[RunInfo]](lambda: deque(maxlen=_MOST_PLAIN))
    for run in newest_first:
        counts[run.job][run.state] += 1
        oldest[run.job, run.state].appendleft(run)
    placed: dict[int, Branch] = {}
    for job, states in counts.items():
        runs = [run for state in _URGENCY for run in oldest[job, state]]
        if states.total() <= _MOST_PLAIN:
            placed |= {run.id: Branch(job, run) for run in runs}
        else:
            # Each state gets its turn, so that many failures do not hide the part that is stuck.
            notable = [run for run in runs if run.state != "succeeded"]
            parts = sorted(notable, key=lambda run: oldest[job, run.state].index(run))[:_MOST_PARTS]
            shown = [Branch(job, run) for run in notable if run in parts]
            placed[min(run.id for run in runs)] = Branch(job, None, _by_urgency(states), shown)
    kept = sorted(placed, key=lambda first: (placed[first].urgency, -first))[:_MOST_BRANCHES]
    branch.branches = [placed[first] for first in sorted(kept)]
    branch.counts = _by_urgency(sum(counts.values(), Counter()))


def _by_urgency(counts: Counter[RunState]) -> dict[RunState, int]:
    return {state: counts[state] for state in _URGENCY if counts[state]}


def tree_lines(branch: Branch, owner: int, indent: str = "") -> Iterator[str]:
    """`owner` is the workflow whose steps these are."""
    owner = branch.run.id if branch.run else owner
    rows: list[tuple[str, Branch | None]] = [(_title(each), each) for each in branch.branches]
    shown = sum(1 if each.run else sum(each.counts.values()) for each in branch.branches)
    if branch.is_cut:
        rows.append((f"`sched show {owner}` has its steps", None))
    elif shown and (more := sum(branch.counts.values()) - shown):
        rows.append((f"and {more:,} more: `sched runs --parent {owner}`", None))
    for place, (title, child) in enumerate(rows, 1):
        is_last = place == len(rows)
        yield f"{indent}{'└─' if is_last else '├─'} {title}"
        if child:
            yield from tree_lines(child, owner, indent + ("   " if is_last else "│  "))


def _title(branch: Branch) -> str:
    if not (run := branch.run):
        states = ", ".join(f"{count:,} {state}" for state, count in branch.counts.items())
        return f"{plural(sum(branch.counts.values()), 'run')} of {branch.job}: {states}"
    return f"{run.id} {run.job}  {clip(outcome(run), _OUTCOME_CHARACTERS)}"
