"""The workers of the in-process pool are only names: whoever takes a task from one executes it."""

import os
import socket
from collections.abc import Callable, Iterable

from sched_protocol.pool import messages
from sched_protocol.pool.messages import Outcome, PoolEvent, Task


class InProcessPool:
    def __init__(self, started_at: float) -> None:
        self.name = f"embedded.{os.urandom(6).hex()}"
        self.events: list[PoolEvent] = []
        """The next turn reports these to the engine."""
        self.on_cancel: dict[int, Callable[[], None]] = {}
        """What to call when a run is cancelled, by its id."""
        self._started_at = started_at
        self._profiles: dict[str, messages.WorkerStarted] = {}
        self._jobs: frozenset[str] = frozenset()
        self._held: dict[int, tuple[str, Task]] = {}
        self._untaken: list[Task] = []

    def add_worker(self, role: str, places: int = 1) -> None:
        """Add a worker that serves every queue, and takes this many tasks at a time."""
        worker = f"{role}@{self.name}"
        self._profiles[worker] = profile = messages.WorkerStarted(
            worker,
            os.getpid(),
            socket.gethostname(),
            self._started_at,
            queues=None,
            excluded=[],
            threads=places,
            async_limit=places,
        )
        self.events += [profile, self._ready(worker)]

    def assign(self, role: str, queues: list[str] | None) -> None:
        """Have this worker alone take tasks, from these queues or else from all."""
        for profile in self._profiles.values():
            wanted = queues if profile.worker == f"{role}@{self.name}" else []
            if profile.queues != wanted:
                profile.queues = wanted
                self.events.append(profile)

    def offer(self, jobs: Iterable[str]) -> None:
        self._jobs = frozenset(jobs)
        for profile in self._profiles.values():  # The functions may be new, so held runs are tried again.
            profile.generation += 1
            self.events.append(profile)
        self.events += [self._ready(worker) for worker in self._profiles]

    def take(self) -> list[Task]:
        tasks = self._untaken
        self._untaken = []
        return tasks

    def end(self, outcome: Outcome) -> None:
        worker, _ = self._held.pop(outcome.run)
        self.on_cancel.pop(outcome.run, None)
        self.events.append(messages.AttemptsEnded(worker, [outcome]))

    def apply(self, command: messages.PoolCommand) -> None:
        match command:
            case messages.Execute():
                self._held.update({task.run: (command.worker, task) for task in command.tasks})
                self._untaken += command.tasks
            case messages.Cancel() if command.run in self.on_cancel:
                self.on_cancel[command.run]()
            case messages.ReloadWorkers():
                self.events.append(messages.Reloaded("there are no worker processes to load the code afresh"))

    def snapshot(self) -> list[PoolEvent]:
        attempts: dict[str, list[tuple[int, int]]] = {worker: [] for worker in self._profiles}
        for worker, task in self._held.values():
            attempts[worker].append((task.run, task.attempt))
        sharing = tuple(worker for worker, profile in self._profiles.items() if profile.threads > 1)
        ready = [self._ready(worker) for worker in self._profiles]
        return [*self._profiles.values(), *ready, messages.PoolSnapshot(attempts, sharing)]

    def _ready(self, worker: str) -> messages.WorkerReady:
        """It counts as traced, as this process may get a tracer at any time."""
        return messages.WorkerReady(worker, self._jobs, is_traced=True)
