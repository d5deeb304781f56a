"""One worker's life in its pool: booting, on duty, draining, gone."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from sched_protocol.pool import messages
from sched_protocol.pool.messages import PoolEvent
from sched_worker.config import PoolConfig
from sched_worker.messages import AuditReply, Booted, Shutdown
from sched_worker.pool.workers.process import WorkerProcess
from sched_worker.pool.workers.socket import WorkerSocket
from sched_worker.system.reactor import Reactor, Timer

from .assignments import Assignments
from .audit import Auditor

_LEAST_EXIT_SECONDS = 5.0

log = logging.getLogger("sched")


class WorkerSpec(NamedTuple):
    """A place that the pool keeps filled."""

    generation: int
    queues: list[str] | None
    excluded: list[str]
    failed_boots: int = 0


class WorkerHandle:
    def __init__(
        self,
        spec: WorkerSpec,
        process: WorkerProcess,
        config: PoolConfig,
        reactor: Reactor,
        socket: WorkerSocket,
        tell: Callable[[PoolEvent], None],
    ) -> None:
        self.spec = spec
        self.process = process
        self._config = config
        self._reactor = reactor
        self._send = partial(socket.send, process.pid)
        self._tell = tell
        self._stop_graces: dict[str, float] = {}
        self.assignments = Assignments(process, reactor, self._send, tell, self._stop_graces.__getitem__)
        self._auditor = Auditor(self.assignments.held, self._send)
        self.is_unconfirmed = False
        """Whether the engine waits to hear that it has taken up all that it was sent."""
        self.booted: Booted | None = None
        self.draining = False
        self._is_serving = False
        self._runs_left = config.max_runs
        self._memory = 0
        self._exit_timer: Timer | None = None
        reactor.watch(process.output, self.assignments.read_output)
        tell(self._profile())

    def snapshot(self) -> Iterator[PoolEvent]:
        yield self._profile()
        if self._is_serving:
            yield messages.WorkerReady(self.process.id, frozenset(self._stop_graces))
        if self.draining:
            yield messages.WorkerDraining(self.process.id)
        yield messages.MemorySampled(self.process.id, self._memory)

    def start_serving(self) -> None:
        assert self.booted
        self._stop_graces.update({spec.name: spec.stop_grace for spec in self.booted.jobs})
        self._is_serving = True
        self._tell(messages.WorkerReady(self.process.id, frozenset(self._stop_graces)))

    def execute(self, command: messages.Execute) -> None:
        if taken := self._acceptable(command):
            self.assignments.hand_over(taken, command.shared, command.confirm)
        if refused := command.tasks[len(taken) :]:
            self._tell(
                messages.AttemptsReturned(self.process.id, [(task.run, task.attempt) for task in refused])
            )
        if self._runs_left is not None and command.shared:
            self._runs_left -= len(taken)
        self.is_unconfirmed |= command.confirm
        self.confirm()

    def confirm(self) -> None:
        if self.is_unconfirmed and not self.assignments.untaken:
            self.is_unconfirmed = False
            self._tell(messages.TasksTaken(self.process.id))

    def finish(self, outcomes: list[messages.Outcome]) -> None:
        self.assignments.accept(outcomes)
        if self._runs_left is not None and not self.assignments.shared:
            self._runs_left -= len(outcomes)
        self._exit_if_drained()

    def is_worn_out(self) -> bool:
        most = self._config.max_memory
        return self._runs_left == 0 or (most is not None and self.process.memory() > most)

    def check_account(self, account: AuditReply) -> None:
        """Only the worker's death proves that nothing of a lost run is executing, and tells if it started."""
        if lost := self._auditor.find_lost(account):
            log.warning("Worker %d has lost track of run %d. Replacing it.", self.process.pid, lost[0])
            self.assignments.kill(f"its worker lost track of run {lost[0]}, and was killed")
        self.confirm()

    def inspect(self) -> None:
        self._auditor.ask_if_due()
        if (memory := self.process.memory()) != self._memory:
            self._memory = memory
            self._tell(messages.MemorySampled(self.process.id, memory))

    def drain(self) -> None:
        """Let it finish what it is executing, and then exit."""
        if not self.draining:
            self.draining = True
            self._tell(messages.WorkerDraining(self.process.id))
            self.assignments.take_back()
            self._exit_if_drained()

    def on_exit(self, exit_cause: str) -> None:
        self._reactor.unwatch(self.process.output)
        if self._exit_timer:
            self._exit_timer.cancel()
        self.process.kill_marked()  # first, so that no run is in two places
        self.assignments.close(exit_cause)
        self.process.close()
        self._tell(messages.WorkerGone(self.process.id))

    def _acceptable(self, command: messages.Execute) -> list[messages.Task]:
        assignments = self.assignments
        is_open = not self.draining and (not assignments.held or (assignments.shared and command.shared))
        return command.tasks[: self._runs_left] if is_open else []

    def _exit_if_drained(self) -> None:
        if not self.draining or self.assignments.held or self._exit_timer:
            return
        if self.booted:
            self._send(Shutdown())
        timeout = max(self._config.grace, _LEAST_EXIT_SECONDS) if self.booted else 0
        self._exit_timer = self._reactor.after(timeout, self.process.kill)

    def _profile(self) -> messages.WorkerStarted:
        process = self.process
        config = self._config
        return messages.WorkerStarted(
            process.id,
            process.pid,
            os.uname().nodename,
            process.started_at,
            self.spec.queues,
            self.spec.excluded,
            config.threads,
            config.async_limit,
            confirms=True,
        )
