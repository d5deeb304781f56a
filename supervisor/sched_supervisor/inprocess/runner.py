"""A runner plays one worker of the in-process pool: it takes a run, executes it and ends it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from sched_protocol.pool.messages import Outcome, Task
from sched_worker.child.attempt import Attempt

from .engine import InProcessEngine
from .repeated_output import muting_repeats


class Runner(ABC):
    def __init__(self, role: str, engine: Callable[[], AbstractContextManager[InProcessEngine]]) -> None:
        """`engine` is entered to take a run and to end it, but not while the job executes."""
        self._role = role
        self._engine = engine
        self.attempts = 0
        """How many have ended. A workflow's goes on through its waits."""

    def run_next(self, queues: list[str] | None = None) -> Attempt | None:
        """Make an attempt at the next ready run, if there is one. The worker must have a single place."""
        if not (attempts := self.take(queues)):
            return None
        [attempt] = attempts
        with muting_repeats() if attempt.is_workflow else nullcontext():
            outcome = self._execute(attempt)
        self.end(attempt, outcome)
        return attempt

    def take(self, queues: list[str] | None) -> list[Attempt]:
        """Mark as running as many ready runs as the worker has room for."""
        with self._engine() as engine:
            engine.pool.assign(self._role, queues)
            attempts = [self._new_attempt(engine, task) for task in engine.take()]
            for attempt in attempts:
                engine.pool.on_cancel[attempt.task.run] = partial(attempt.halt, "cancelled")
            return attempts

    def end(self, attempt: Attempt, outcome: Outcome) -> None:
        with self._engine() as engine:
            engine.end(outcome)
            self.attempts += outcome.ending != "suspended"

    @abstractmethod
    def _new_attempt(self, engine: InProcessEngine, task: Task) -> Attempt: ...

    def _execute(self, attempt: Attempt) -> Outcome:
        return attempt.run()
