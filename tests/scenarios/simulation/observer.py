"""What really happened to each run, seen from inside the jobs and never from the supervisor's records."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from sched_protocol.pool.messages import Task
from sched_protocol.records import Ending

from .jobs import ENQUEUED


class Broken(AssertionError):
    """A promise was broken."""


def require(kept: object, complaint: str) -> None:
    if not kept:
        raise Broken(complaint)


@dataclass
class Life:
    starts: int = 0
    endings: Counter[Ending] = field(default_factory=Counter)
    excused: bool = False
    """The news of its success may have been lost for good, so it may run again."""
    cancelled: bool = False
    retries: int = 0
    """Those that an operator asked for."""


class Witness:
    def __init__(self) -> None:
        self.lives: defaultdict[int, Life] = defaultdict(Life)
        self.acknowledged: dict[int, bytes] = {}
        """The arguments of each run."""
        self.parents: dict[bytes, tuple[int, ...]] = {}
        """By the arguments of the run that follows them."""
        self._executing: dict[int, str] = {}

    def start(self, task: Task) -> None:
        run, incarnation, spec = task.run, self.lives[task.run], ENQUEUED.get(task.job)
        require(run not in self._executing, f"run {run} is in two places at once")
        require(
            incarnation.excused or not incarnation.endings["succeeded"],
            f"run {run} was repeated after its success",
        )
        for parent in self.parents.get(task.call, ()):
            require(
                self.lives[parent].endings["succeeded"], f"run {run} started before run {parent} succeeded"
            )
        if spec and spec.on_crash == "fail":
            require(incarnation.starts <= incarnation.retries, f"run {run} is at-most-once, and was repeated")
        if spec and spec.concurrency:
            others = list(self._executing.values()).count(task.job)
            require(others < spec.concurrency, f"run {run} passed the concurrency limit of {task.job}")
        self._executing[run] = task.job
        incarnation.starts += 1

    def end(self, task: Task, ending: Ending) -> None:
        del self._executing[task.run]
        incarnation = self.lives[task.run]
        incarnation.endings[ending] += 1
        if ending == "succeeded":
            incarnation.excused = False
