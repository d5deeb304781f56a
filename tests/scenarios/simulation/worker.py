"""A model of a worker process, with the tickets and the journal that its pool keeps for it."""

from collections import deque
from typing import TYPE_CHECKING

from sched_protocol.jobs import JobSpec
from sched_protocol.pool import messages
from sched_protocol.pool.messages import Outcome, Task
from sched_protocol.records import Ending

from .jobs import fate

if TYPE_CHECKING:
    from .pool import Pool

_STALL_SECONDS = 0.01


class Worker:
    def __init__(self, pool: "Pool", pid: int, code: list[JobSpec]) -> None:
        self._pool, self._world, self._witness = pool, pool.world, pool.witness
        self.id = messages.worker_id(pid, pool.name)
        self.profile = messages.WorkerStarted(
            self.id, pid, "host", self._world.wall, None, [], pool.threads, 3
        )
        self.profile.confirms = True
        self.jobs = frozenset(spec.name for spec in code)
        self.booted = self.draining = self.shared = self.unconfirmed = False
        self._waiting: deque[Task] = deque()
        self._executing: dict[int, tuple[Task, float]] = {}

    @property
    def held(self) -> list[tuple[int, int]]:
        tasks = [*(task for task, _ in self._executing.values()), *self._waiting]
        return [(task.run, task.attempt) for task in tasks]

    def introduce(self) -> list[messages.PoolEvent]:
        events: list[messages.PoolEvent] = [self.profile]
        if self.booted:
            events.append(messages.WorkerReady(self.id, self.jobs))
        if self.draining:
            events.append(messages.WorkerDraining(self.id))
        return events

    def execute(self, command: messages.Execute) -> None:
        self.shared = command.shared
        self._waiting += command.tasks
        if len(command.tasks) > 1 and not command.shared:
            self._world.record("batch", len(command.tasks))
            self._world.after(_STALL_SECONDS, self._take_back)
        self._go_on()

    def confirm_soon(self) -> None:
        self.unconfirmed = True
        self._world.after(_STALL_SECONDS, self._confirm)

    def cancel(self, run: int, attempt: int) -> None:
        if (run, attempt) in self.held:
            self._take_back()
            if run in self._executing:
                self._world.after(0.05, self._finish, self._executing[run], "cancelled")

    def drain(self) -> None:
        self.draining = True
        self._pool.tell(messages.WorkerDraining(self.id))
        self._take_back()
        self._go_on()

    def die(self, ending: Ending | None = None) -> None:
        ending = ending or ("crashed" if len(self._executing) == 1 else "suspected")
        outcomes = [self._end(attempt, ending) for attempt in list(self._executing.values())]
        self._pool.tell(messages.AttemptsEnded(self.id, outcomes))
        self._take_back()
        self._pool.bury(self)

    def lie(self) -> None:
        """Claim successes for earlier attempts, for other workers' runs, and for a run that never was."""
        claims = [(run, attempt - 1) for run, attempt in self.held] + [(2**40, 1)]
        claims += [held for other in self._pool.workers.values() if other is not self for held in other.held]
        now = self._world.wall
        self._pool.tell(
            messages.AttemptsEnded(self.id, [Outcome(*claim, "succeeded", now, now) for claim in claims])
        )

    def _confirm(self) -> None:
        if self.id in self._pool.workers:
            self._world.record("confirmed", self.id)
            self.unconfirmed = False
            self._pool.tell(messages.TasksTaken(self.id))

    def _go_on(self) -> None:
        while self._waiting and (self.shared or not self._executing):
            task = self._waiting.popleft()
            self._world.record("start", f"{task.job} {task.run}.{task.attempt} on {self.id}")
            self._witness.start(task)
            attempt = self._executing[task.run] = (task, self._world.wall)
            seconds, ending = fate(task.job, self._world.random)
            self._world.after(seconds, self._finish, attempt, ending)
        if self.draining and not self._executing:
            self._pool.bury(self)

    def _finish(self, attempt: tuple[Task, float], ending: Ending) -> None:
        if self._executing.get(attempt[0].run) is not attempt:
            return
        if ending == "crashed":
            self.die()
            return
        ended = messages.AttemptsEnded(self.id, [self._end(attempt, ending)])
        self._pool.journal.append(ended)
        self._pool.tell(ended)
        self._go_on()

    def _end(self, attempt: tuple[Task, float], ending: Ending) -> Outcome:
        task, started_at = attempt
        del self._executing[task.run]
        self._world.record(ending, f"{task.job} {task.run}.{task.attempt}")
        self._witness.end(task, ending)
        error = None if ending == "succeeded" else ending
        return Outcome(
            task.run, task.attempt, ending, started_at, self._world.wall, error=error, retry_after=0.3
        )

    def _take_back(self) -> None:
        if self._waiting:
            self._world.record("taken back", [task.run for task in self._waiting])
            self._pool.tell(
                messages.AttemptsReturned(self.id, [(task.run, task.attempt) for task in self._waiting])
            )
            self._waiting.clear()
