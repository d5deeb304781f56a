"""A pool reports its workers' events to the engine, and has its manager carry out the engine's commands."""

import logging
import os
from collections import deque
from typing import NamedTuple

from sched_protocol.limits import MIB
from sched_protocol.pool import messages
from sched_protocol.pool.messages import PoolEvent
from sched_protocol.pool.session import HEARTBEAT, CommandBatch, PoolSession, Report
from sched_worker.config import PoolConfig
from sched_worker.system.reactor import Reactor

from .accounting.assignments import returned
from .accounting.ports import Emit
from .lease import Lease
from .recovery import recover
from .shedding import Shedder
from .workers.files import WorkerFiles
from .workers.manager import WorkerManager

_UNLEASED_HEARTBEAT = 5.0
_RESULT_BYTES = 16 * MIB
"""While so much of outcomes is uncommitted, workers keep their further results."""

log = logging.getLogger("sched")


class _Spent(NamedTuple):
    """A dead worker's files may go once the backlog is committed up to this position."""

    files: WorkerFiles
    position: int


class Pool:
    def __init__(
        self,
        config: PoolConfig,
        reactor: Reactor,
        folder: str,
        pool_id: str,
        code_id: str,
        on_event: Emit,
        lease: float | None = None,
    ) -> None:
        """`folder` must be this pool's alone. `code_id` names its code among that of other pools.

        It needs a `lease` if its runs could be given to others while it lives.
        """
        self._reactor = reactor
        self.folder = folder
        self.name = f"{pool_id}.{os.urandom(4).hex()}"
        self._on_event = on_event
        self._heartbeat_is_due = False
        os.makedirs(folder, 0o700, exist_ok=True)
        recovered = recover(folder)
        self._session = PoolSession(self.name, lambda: self.manager.snapshot(), inherited=recovered.endings)
        self._backlog = self._session.backlog
        self._shedder = Shedder(self._backlog)
        self._spent_files = deque(_Spent(files, self._backlog.added) for files in recovered.files)
        self.lease = Lease(reactor, lease, self._on_lease_expired) if lease else None
        self.manager: WorkerManager = WorkerManager(
            config,
            reactor,
            folder=folder,
            pool=self.name,
            code_id=code_id,
            lease=self.lease,
            emit=self._emit,
            discard=self._discard,
        )

    def start(self) -> None:
        """Boot the first workers."""
        self.manager.reload()
        self._heartbeat()

    @property
    def has_report(self) -> bool:
        return self._session.has_report or self._heartbeat_is_due

    @property
    def should_report(self) -> bool:
        """Over a network, one report at a time lets events gather while the last is being committed."""
        return self._heartbeat_is_due or (self._session.has_report and not self._session.awaits_answer)

    @property
    def is_settled(self) -> bool:
        """Whether the engine has committed all that has happened here."""
        return self._session.is_settled

    @property
    def has_uncommitted_outcomes(self) -> bool:
        return self._backlog.sizes[messages.AttemptsEnded] > 0

    def on_connected(self, lease: float) -> None:
        """A new leader grants its own length of lease, and is sent a report at once."""
        assert self.lease
        self.lease.length = lease
        self._heartbeat_is_due = True

    def report(self) -> Report:
        report = self._session.report(held=self.manager.held if self._heartbeat_is_due else None)
        self._heartbeat_is_due = False
        if self.lease:
            self.lease.note_sent(report)
        return report

    def receive(self, batch: CommandBatch) -> None:
        may_start = self.lease is None or self.lease.renew(batch)
        wakes_a_worker = bool(batch.commands) and not self.manager.is_busy
        losses = self._session.losses
        for command in self._session.receive(batch):
            if isinstance(command, messages.ReloadWorkers):
                self.manager.reload()
            elif may_start or not isinstance(command, messages.Execute):
                self.manager.apply(command)
            else:
                self._emit(returned(command.worker, command.tasks))
        if wakes_a_worker:
            # The worker, or ZeroMQ's thread on the way to it, is often woken on this core. Beside busy
            # workers, yielding could cost a whole time slice.
            os.sched_yield()
        if self._session.losses > losses:
            log.warning("The supervisor counts runs that no worker here holds. They will be queued again.")
        self.manager.admit_results(self._backlog.sizes[messages.AttemptsEnded] < _RESULT_BYTES)
        while self._spent_files and self._spent_files[0].position <= self._backlog.committed:
            self._spent_files.popleft().files.remove()

    def close(self) -> None:
        self.manager.close()
        if self.lease:
            self.lease.watchdog.close()

    def _emit(self, event: PoolEvent) -> None:
        if (kept := self._shedder.admit(event)) is None:
            return
        self._backlog.add(kept)
        if self._backlog.sizes[messages.AttemptsEnded] >= _RESULT_BYTES:
            self.manager.admit_results(False)
        self._on_event(kept)

    def _discard(self, files: WorkerFiles) -> None:
        self._spent_files.append(_Spent(files, self._backlog.added))

    def _heartbeat(self) -> None:
        """A report renews a lease, and its answer shows whether a run or an earlier message was lost."""
        self._heartbeat_is_due = True
        self._reactor.after(HEARTBEAT if self.lease else _UNLEASED_HEARTBEAT, self._heartbeat)

    def _on_lease_expired(self) -> None:
        if self.manager.is_busy:
            log.warning("The lease has run out. Ending the running jobs, which will run again.")
        self.manager.interrupt("its pool was out of reach until its lease ran out")
