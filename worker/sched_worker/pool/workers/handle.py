"""One worker's life in its pool: booting, on duty, draining, gone."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from sched_protocol.pool import messages
from sched_protocol.pool.messages import Fact
from sched_worker.config import PoolConfig
from sched_worker.messages import Account, Booted, Exit
from sched_worker.system.reactor import Loop, Timer

from .assignments import Custody
from .audit import Auditor
from .process import WorkerProcess
from .socket import Switchboard

_LEAST_EXIT_SECONDS = 5.0

log = logging.getLogger("sched")


class Seat(NamedTuple):
    """A place that the pool keeps filled."""

    generation: int
    queues: list[str] | None
    excluded: list[str]
    failed_boots: int = 0


class Member:
    def __init__(
        self,
        seat: Seat,
        process: WorkerProcess,
        config: PoolConfig,
        loop: Loop,
        switchboard: Switchboard,
        tell: Callable[[Fact], None],
    ) -> None:
        self.seat, self.process, self._config = seat, process, config
        self._loop, self._send, self._tell = loop, partial(switchboard.send, process.pid), tell
        self._stop_graces: dict[str, float] = {}
        self.custody = Custody(process, loop, self._send, tell, self._stop_graces.__getitem__)
        self._auditor = Auditor(self.custody.held, self._send)
        self.is_unconfirmed = False
        """Whether the engine waits to hear that it has taken up all that it was sent."""
        self.booted: Booted | None = None
        self.draining = False
        self._on_duty = False
        self._runs_left = config.max_runs
        self._memory = 0
        self._exit_timer: Timer | None = None
        loop.watch(process.output, self.custody.read_output)
        tell(self._profile())

    def roll_call(self) -> Iterator[Fact]:
        yield self._profile()
        if self._on_duty:
            yield messages.WorkerReady(self.process.id, frozenset(self._stop_graces))
        if self.draining:
            yield messages.WorkerDraining(self.process.id)
        yield messages.Measured(self.process.id, self._memory)

    def put_on_duty(self) -> None:
        assert self.booted
        self._stop_graces.update({spec.name: spec.stop_grace for spec in self.booted.jobs})
        self._on_duty = True
        self._tell(messages.WorkerReady(self.process.id, frozenset(self._stop_graces)))

    def execute(self, order: messages.Execute) -> None:
        if taken := self._acceptable(order):
            self.custody.hand_over(taken, order.shared, order.confirm)
        if refused := order.tasks[len(taken) :]:
            self._tell(messages.Returned(self.process.id, [(task.run, task.attempt) for task in refused]))
        if self._runs_left is not None and order.shared:
            self._runs_left -= len(taken)
        self.is_unconfirmed |= order.confirm
        self.confirm()

    def confirm(self) -> None:
        if self.is_unconfirmed and not self.custody.untaken:
            self.is_unconfirmed = False
            self._tell(messages.Taken(self.process.id))

    def finish(self, outcomes: list[messages.Outcome]) -> None:
        self.custody.accept(outcomes)
        if self._runs_left is not None and not self.custody.shared:
            self._runs_left -= len(outcomes)
        self._exit_if_drained()

    def is_worn_out(self) -> bool:
        most = self._config.max_memory
        return self._runs_left == 0 or (most is not None and self.process.memory() > most)

    def check_account(self, account: Account) -> None:
        """Only the worker's death proves that nothing of a lost run is executing, and tells if it started."""
        if lost := self._auditor.find_lost(account):
            log.warning("Worker %d has lost track of run %d. Replacing it.", self.process.pid, lost[0])
            self.custody.kill(f"its worker lost track of run {lost[0]}, and was killed")
        self.confirm()

    def inspect(self) -> None:
        self._auditor.ask_if_due()
        if (memory := self.process.memory()) != self._memory:
            self._memory = memory
            self._tell(messages.Measured(self.process.id, memory))

    def drain(self) -> None:
        """Let it finish what it is executing, and then exit."""
        if not self.draining:
            self.draining = True
            self._tell(messages.WorkerDraining(self.process.id))
            self.custody.take_back()
            self._exit_if_drained()

    def bury(self, fate: str) -> None:
        self._loop.unwatch(self.process.output)
        if self._exit_timer:
            self._exit_timer.cancel()
        self.process.sweep()  # first, so that no run is in two places
        self.custody.close(fate)
        self.process.close()
        self._tell(messages.WorkerGone(self.process.id))

    def _acceptable(self, order: messages.Execute) -> list[messages.Task]:
        custody = self.custody
        is_open = not self.draining and (not custody.held or (custody.shared and order.shared))
        return order.tasks[: self._runs_left] if is_open else []

    def _exit_if_drained(self) -> None:
        if not self.draining or self.custody.held or self._exit_timer:
            return
        if self.booted:
            self._send(Exit())
        patience = max(self._config.grace, _LEAST_EXIT_SECONDS) if self.booted else 0
        self._exit_timer = self._loop.after(patience, self.process.kill)

    def _profile(self) -> messages.WorkerStarted:
        process, config = self.process, self._config
        return messages.WorkerStarted(
            process.id,
            process.pid,
            os.uname().nodename,
            process.started_at,
            self.seat.queues,
            self.seat.excluded,
            config.threads,
            config.async_limit,
            confirms=True,
        )
