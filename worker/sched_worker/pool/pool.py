"""Reports what a manager of workers does to the engine, and has it carry out the engine's commands."""

import logging
import os
from collections import deque
from collections.abc import Callable

from sched_protocol.limits import MIB
from sched_protocol.pool import messages
from sched_protocol.pool.messages import PoolEvent
from sched_protocol.pool.session import HEARTBEAT, CommandBatch, PoolSession, Report
from sched_worker.config import PoolConfig
from sched_worker.system.reactor import Reactor

from .lease import Lease
from .recovery import recover
from .shedding import Shedder
from .workers.manager import WorkerManager
from .workers.process import remove

_UNLEASED_BEAT = 5.0
_RESULT_BYTES = 16 * MIB
"""While so much of outcomes is uncommitted, workers keep their further results."""

log = logging.getLogger("sched")


class Pool:
    def __init__(
        self,
        config: PoolConfig,
        reactor: Reactor,
        folder: str,
        pool_id: str,
        code_id: str,
        on_event: Callable[[PoolEvent], None],
        lease: float | None = None,
    ) -> None:
        """`folder` must be this pool's alone. `code_id` names its code among that of other pools.

        It needs a `lease` if its runs could be given to others while it lives.
        """
        self._reactor = reactor
        self.folder = folder
        self.name = f"{pool_id}.{os.urandom(4).hex()}"
        self._on_event = on_event
        self.beat_is_due = False
        os.makedirs(folder, 0o700, exist_ok=True)
        recovered = recover(folder)
        self._link = PoolSession(self.name, lambda: self.manager.snapshot(), inherited=recovered.endings)
        self._backlog = self._link.backlog
        self._shedder = Shedder(self._backlog)
        self._spent_files = deque([(self._backlog.added, recovered.files)])
        """Of dead workers, with how much of the backlog must be committed before they may go."""
        self.lease = Lease(reactor, lease, self._lapse) if lease else None
        self.manager: WorkerManager = WorkerManager(
            config, reactor, folder, self.name, code_id, self._tell, self.lease
        )

    def start(self) -> None:
        """Boot the first workers."""
        self.manager.reload()
        self._beat()

    @property
    def has_news(self) -> bool:
        return self._link.has_news or self.beat_is_due

    @property
    def awaits_answer(self) -> bool:
        return self._link.awaits_answer

    @property
    def is_settled(self) -> bool:
        """Whether the engine has committed all that has happened here."""
        return self._link.settled

    @property
    def has_uncommitted_outcomes(self) -> bool:
        return self._backlog.sizes[messages.AttemptsEnded] > 0

    def report(self) -> Report:
        report = self._link.report(held=self.manager.held if self.beat_is_due else None)
        self.beat_is_due = False
        if self.lease:
            self.lease.note_sent(report)
        return report

    def receive(self, commands: CommandBatch) -> None:
        may_start = self.lease is None or self.lease.renew(commands)
        wakes_a_worker = bool(commands.commands) and not self.manager.is_busy
        losses = self._link.losses
        for command in self._link.receive(commands):
            if isinstance(command, messages.ReloadWorkers):
                self.manager.reload()
            elif may_start or isinstance(command, messages.Cancel):
                self.manager.apply(command)
            else:
                self._tell(
                    messages.AttemptsReturned(
                        command.worker, [(task.run, task.attempt) for task in command.tasks]
                    )
                )
        if wakes_a_worker:
            # The worker, or ZeroMQ's thread on the way to it, is often woken on this core. Beside busy
            # workers, giving way could cost a whole time slice.
            os.sched_yield()
        if self._link.losses > losses:
            log.warning("The supervisor counts runs that no worker here holds. They will be queued again.")
        self.manager.admit_results(self._backlog.sizes[messages.AttemptsEnded] < _RESULT_BYTES)
        self._remove_spent_files()

    def close(self) -> None:
        self.manager.close()
        if self.lease:
            self.lease.watchdog.close()

    def _tell(self, event: PoolEvent) -> None:
        if (kept := self._shedder.sift(event)) is None:
            return
        self._backlog.add(kept)
        if self._backlog.sizes[messages.AttemptsEnded] >= _RESULT_BYTES:
            self.manager.admit_results(False)
        self._on_event(kept)

    def _remove_spent_files(self) -> None:
        if self.manager.spent_files:
            self._spent_files.append((self._backlog.added, self.manager.spent_files))
            self.manager.spent_files = ()
        while self._spent_files and self._spent_files[0][0] <= self._backlog.committed:
            remove(self._spent_files.popleft()[1])

    def _beat(self) -> None:
        """A report renews a lease, and its answer shows whether a run or an earlier message was lost."""
        self.beat_is_due = True
        self._reactor.after(HEARTBEAT if self.lease else _UNLEASED_BEAT, self._beat)

    def _lapse(self) -> None:
        if self.manager.is_busy:
            log.warning("The lease has run out. Ending the running jobs, which will run again.")
        self.manager.interrupt("its pool was out of reach until its lease ran out")
