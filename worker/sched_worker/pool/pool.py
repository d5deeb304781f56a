"""Reports what a crew of workers does to the engine, and has it carry out the engine's orders."""

import logging
import os
from collections import deque
from collections.abc import Callable

from sched_protocol.limits import MIB
from sched_protocol.pool import messages
from sched_protocol.pool.messages import Fact
from sched_protocol.pool.session import HEARTBEAT, Orders, PoolLink, Report
from sched_worker.config import PoolConfig
from sched_worker.system.reactor import Loop

from .lease import Lease
from .recovery import clear_away
from .shedding import Shedder
from .workers.manager import Crew
from .workers.process import remove

_UNLEASED_BEAT = 5.0
_RESULT_BYTES = 16 * MIB
"""While so much of outcomes is uncommitted, workers keep their further results."""

log = logging.getLogger("sched")


class Pool:
    def __init__(
        self, config: PoolConfig, loop: Loop, folder: str, home: str, source: str, lease: float | None = None
    ) -> None:
        """`folder` must be this pool's alone. `source` names its code among that of other pools.

        It needs a `lease` if its runs could be given to others while it lives.
        """
        self._loop, self.folder = loop, folder
        self.name = f"{home}.{os.urandom(4).hex()}"
        self.witness: Callable[[Fact], None] | None = None
        """Hears of each fact as it happens."""
        self.beat_is_due = False
        os.makedirs(folder, 0o700, exist_ok=True)
        leftovers = clear_away(folder)
        self._link = PoolLink(self.name, lambda: self.crew.roll_call(), inherited=leftovers.endings)
        self._backlog = self._link.backlog
        self._shedder = Shedder(self._backlog)
        self._spent_files = deque([(self._backlog.added, leftovers.files)])
        """Of dead workers, with how much of the backlog must be committed before they may go."""
        self.lease = Lease(loop, lease, self._lapse) if lease else None
        self.crew: Crew = Crew(config, loop, folder, self.name, source, self._tell, self.lease)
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
        return self._backlog.sizes[messages.Ended] > 0

    def report(self) -> Report:
        report = self._link.report(held=self.crew.held if self.beat_is_due else None)
        self.beat_is_due = False
        if self.lease:
            self.lease.note_sent(report)
        return report

    def receive(self, orders: Orders) -> None:
        may_start = self.lease is None or self.lease.renew(orders)
        wakes_a_worker = bool(orders.orders) and not self.crew.is_busy
        losses = self._link.losses
        for order in self._link.receive(orders):
            if isinstance(order, messages.ReloadWorkers):
                self.crew.reload()
            elif may_start or isinstance(order, messages.Cancel):
                self.crew.carry_out(order)
            else:
                self._tell(
                    messages.Returned(order.worker, [(task.run, task.attempt) for task in order.tasks])
                )
        if wakes_a_worker:
            # The worker, or ZeroMQ's thread on the way to it, is often woken on this core. Beside busy
            # workers, giving way could cost a whole time slice.
            os.sched_yield()
        if self._link.losses > losses:
            log.warning("The supervisor counts runs that no worker here holds. They will be queued again.")
        self.crew.admit_results(self._backlog.sizes[messages.Ended] < _RESULT_BYTES)
        self._remove_spent_files()

    def close(self) -> None:
        self.crew.close()
        if self.lease:
            self.lease.warden.close()

    def _tell(self, fact: Fact) -> None:
        if (kept := self._shedder.sift(fact)) is None:
            return
        self._backlog.add(kept)
        if self._backlog.sizes[messages.Ended] >= _RESULT_BYTES:
            self.crew.admit_results(False)
        if self.witness:
            self.witness(kept)

    def _remove_spent_files(self) -> None:
        if self.crew.spent_files:
            self._spent_files.append((self._backlog.added, self.crew.spent_files))
            self.crew.spent_files = ()
        while self._spent_files and self._spent_files[0][0] <= self._backlog.committed:
            remove(self._spent_files.popleft()[1])

    def _beat(self) -> None:
        """A report renews a lease, and its answer shows whether a run or an earlier message was lost."""
        self.beat_is_due = True
        self._loop.after(HEARTBEAT if self.lease else _UNLEASED_BEAT, self._beat)

    def _lapse(self) -> None:
        if self.crew.is_busy:
            log.warning("The lease has run out. Ending the running jobs, which will run again.")
        self.crew.interrupt("its pool was out of reach until its lease ran out")
