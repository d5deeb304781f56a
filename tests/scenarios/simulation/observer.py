"""The observer sees what really happens to each run, from inside the jobs and never from the store."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from sched_protocol.jobs import SharedLimit
from sched_protocol.pool.messages import Task
from sched_protocol.records import Ending

from .broken import require
from .jobs import DEBOUNCED, ENQUEUED
from .stories import Stories
from .workflows import SPECS, WORKFLOWS
from .world import World


@dataclass
class ObservedRun:
    starts: int = 0
    endings: Counter[Ending] = field(default_factory=Counter)
    may_repeat: bool = False
    """The news of its success may have been lost for good, so it may run again."""
    timeouts: int = 0
    """How often its worker was asked to halt it for one."""
    cancelled: bool = False
    retries: int = 0
    """How many an operator asked for."""
    first_start: tuple[float, bytes] | None = None
    """When that was, on the monotonic clock, and with which arguments."""
    last_call: bytes | None = None


@dataclass
class DebouncedCall:
    key: str
    made_at: float
    answered_at: float = inf
    run: int | None = None


class Observer:
    def __init__(self, world: World) -> None:
        self.world = world
        self.runs: defaultdict[int, ObservedRun] = defaultdict(ObservedRun)
        self.acknowledged: dict[int, bytes] = {}
        """The arguments of each run."""
        self.parents: dict[bytes, tuple[int, ...]] = {}
        """The key is the arguments of the run that follows them."""
        self.debounced: dict[bytes, DebouncedCall] = {}
        self.expiries: dict[bytes, Callable[[], bool]] = {}
        """By a run's arguments, whether its expiry has come."""
        self.limit_keys: dict[bytes, str | None] = {}
        self.dispatched_at: dict[tuple[int, int], float] = {}
        """By run and attempt, for the jobs that have shared limits."""
        self.rated_starts: defaultdict[tuple[SharedLimit, str | None], list[float]] = defaultdict(list)
        """By limit and key, when the attempts that really started were dispatched."""
        self.is_tenant_paused = False
        self.stories = Stories(world)
        self._executing: dict[int, Task] = {}

    def subject(self, call: bytes | None) -> bytes | str | None:
        """A run keeps this for life: its arguments or, as later calls replace those, its key."""
        return self.debounced[call].key if call in self.debounced else call

    def start(self, task: Task) -> None:
        run = task.run
        seen = self.runs[run]
        spec = ENQUEUED.get(task.job) or SPECS.get(task.job)
        require(run not in self._executing, f"run {run} is in two places at once")
        # A last replay whose commands find no room is made again.
        seen.may_repeat |= task.job in WORKFLOWS and "disk short of room" in self.world.happened
        require(
            seen.may_repeat or not seen.endings["succeeded"],
            f"run {run} was repeated after its success",
        )
        for parent in self.parents.get(task.call, ()):
            require(
                self.runs[parent].endings["succeeded"], f"run {run} started before run {parent} succeeded"
            )
        if spec and spec.on_crash == "fail":
            require(seen.starts <= seen.retries, f"run {run} is at-most-once, and was repeated")
        if spec and spec.concurrency and not task.waits:  # A workflow that has waited passes its limits.
            others = sum(other.job == task.job and not other.waits for other in self._executing.values())
            require(others < spec.concurrency, f"run {run} passed the concurrency limit of {task.job}")
        for limit in spec.limits if spec else ():
            self._count_against(limit, task)
        for other in self._executing.values() if task.job == DEBOUNCED else ():
            is_same_key = self.subject(other.call) == self.subject(task.call)
            is_retried = seen.retries or self.runs[other.run].retries
            require(is_retried or not is_same_key, f"runs {other.run} and {run} of one key execute at once")
        self._executing[run] = replace(task)  # Its pool drops the arguments.
        seen.first_start = seen.first_start or (self.world.monotonic, task.call)
        seen.last_call = task.call
        seen.starts += 1

    def end(self, task: Task, ending: Ending) -> None:
        del self._executing[task.run]
        seen = self.runs[task.run]
        seen.endings[ending] += 1
        if ending == "succeeded":
            seen.may_repeat = False

    def lose_outcome(self, task: Task, ending: Ending) -> None:
        """The attempt had ended, but its worker died before it could record that."""
        seen = self.runs[task.run]
        seen.endings[ending] += 1
        seen.may_repeat = True

    def _count_against(self, limit: SharedLimit, task: Task) -> None:
        key = self.limit_keys[task.call]
        if limit.rate:
            self.rated_starts[limit, key].append(self.dispatched_at[task.run, task.attempt])
        if limit.concurrency:
            sharing = {job for job, spec in ENQUEUED.items() if limit in spec.limits}
            keys = [self.limit_keys[other.call] for other in self._executing.values() if other.job in sharing]
            require(keys.count(key) < limit.concurrency, f"run {task.run} passed the shared concurrency")
