"""Models of the supervisor's own pool of workers and of a remote one, on the real link."""

from collections.abc import Callable
from itertools import count

from sched_protocol.jobs import JobSpec
from sched_protocol.pool import messages
from sched_protocol.pool.backlog import PORTION
from sched_protocol.pool.session import CommandBatch, PoolSession, Report

from .witness import Witness, require
from .worker import Worker
from .world import LEASE, World

_HEARTBEAT_SECONDS = 1.0
_GATHER_SECONDS = 0.002
_BOOT_SECONDS = 0.1


class Pool:
    """It lives in the supervisor's process, so its messages are lost only when a turn is void."""

    def __init__(
        self,
        world: World,
        witness: Witness,
        name: str,
        deployed: Callable[[], list[JobSpec]],
        send: Callable[[Report], None],
        journal: list[messages.AttemptsEnded],
    ) -> None:
        self.world, self.witness, self.name, self._deployed, self._send = world, witness, name, deployed, send
        self.threads = world.random.choice((1, 1, 2))
        self.workers: dict[str, Worker] = {}
        self.journal = journal
        """The outcomes that may not be committed yet. It outlives the pool."""
        self.alive = True
        self._mislaid = 0
        self._code_id = messages.pool_id_of(name)
        # With a small portion, the events of a short outage already take several reports.
        portion = world.random.choice((PORTION, PORTION._replace(size=6000, writes=2)))
        self._link = PoolSession(name, self._snapshot, inherited=journal, portion=portion)
        self._events: list[messages.PoolEvent] = []
        self._code, self._defined = deployed(), False
        self._pids = count(1)
        self._size = world.random.randint(1, 3)
        self._fill()
        world.after(_BOOT_SECONDS, self._define)
        world.after(0, self._beat)

    def tell(self, event: messages.PoolEvent) -> None:
        if not self._events:
            self.world.after(_GATHER_SECONDS, self._flush)
        self._events.append(event)

    def receive(self, message: CommandBatch) -> None:
        if not self.alive:
            return
        for command in self._link.receive(message):
            self._apply(command)
        require(self._link.losses <= self._mislaid, "the engine counts runs that the pool never lost")
        if self._link.opening:
            self.world.record("new session", self.name)
        if self._link.has_news:
            self._report()
        elif self._link.settled and not self._events:
            self.journal.clear()

    def bury(self, worker: Worker) -> None:
        del self.workers[worker.id]
        self.tell(messages.WorkerGone(worker.id))
        if self.alive:
            self._fill()

    def die(self) -> None:
        self.alive = False
        for worker in list(self.workers.values()):
            worker.die("interrupted")

    def excuse_unreported(self) -> None:
        for ended in self.journal:
            self.witness.lives[ended.outcomes[0].run].excused = True

    def _apply(self, command: messages.PoolCommand) -> None:
        if isinstance(command, messages.ReloadWorkers):
            self.world.after(_BOOT_SECONDS, self._reload)
        elif worker := self.workers.get(command.worker):
            if isinstance(command, messages.Cancel):
                worker.cancel(command.run, command.attempt)
            elif self.world.stormy and not command.confirm and self.world.chance(0.002):
                self.world.record("order mislaid", [task.run for task in command.tasks])
                self._mislaid += 1
            elif self._may_start(worker):
                worker.execute(command)
            else:
                self.tell(
                    messages.AttemptsReturned(worker.id, [(task.run, task.attempt) for task in command.tasks])
                )
            if isinstance(command, messages.Execute) and command.confirm:
                worker.confirm_soon()

    def _may_start(self, worker: Worker) -> bool:
        return not worker.draining

    def _fill(self) -> None:
        while sum(not worker.draining for worker in self.workers.values()) < self._size:
            worker = Worker(self, next(self._pids), self._code)
            self.workers[worker.id] = worker
            self.tell(worker.profile)
            self.world.after(_BOOT_SECONDS, self._boot, worker)

    def _boot(self, worker: Worker) -> None:
        if worker.id in self.workers:
            worker.booted = True
            self.tell(messages.WorkerReady(worker.id, worker.jobs))

    def _define(self) -> None:
        self._defined = True
        self.tell(messages.JobsDefined(self._code_id, self._code))

    def _reload(self) -> None:
        if not self.alive:
            return
        if self.world.chance(0.25):
            self.world.record("failed reload")
            self.tell(messages.Reloaded("the new code does not boot"))
            return
        self.world.record("reload")
        self._code = self._deployed()
        self._define()
        self.tell(messages.Reloaded(None))
        for worker in [worker for worker in self.workers.values() if not worker.draining]:
            worker.drain()
        self._fill()

    def _snapshot(self) -> list[messages.PoolEvent]:
        workers = self.workers.values()
        events: list[messages.PoolEvent] = (
            [messages.JobsDefined(self._code_id, self._code)] if self._defined else []
        )
        events += [event for worker in workers for event in worker.introduce()]
        sharing = tuple(worker.id for worker in workers if worker.shared)
        unconfirmed = tuple(worker.id for worker in workers if worker.unconfirmed)
        return [
            *events,
            messages.PoolSnapshot({worker.id: worker.held for worker in workers}, sharing, unconfirmed),
        ]

    def _beat(self) -> None:
        if self.alive:
            self._report(held=sum(len(worker.held) for worker in self.workers.values()))
            self.world.after(_HEARTBEAT_SECONDS, self._beat)

    def _flush(self) -> None:
        if self.alive and self._events:
            self._report()

    def _report(self, held: int | None = None) -> None:
        events, self._events = self._events, []
        report = self._link.report(events, held)
        if report.number == 1 and not any(
            isinstance(event, messages.PoolSnapshot) for event in report.events
        ):
            self.world.record("catching up", self.name)
        self._post(report)

    def _post(self, report: Report) -> None:
        self._send(report)


class RemotePool(Pool):
    """It outlives supervisors, and ends its runs when its lease runs out."""

    def __init__(self, *args) -> None:
        super().__init__(*args)
        self.cut_off_until = self._lease_ends = 0.0
        self._sent_at: dict[tuple[int, int, int], float] = {}

    def receive(self, message: CommandBatch) -> None:
        if self.world.monotonic < self.cut_off_until:
            return
        if message.number:
            ends = self._sent_at[message.incarnation, message.session, message.committed] + LEASE
            if ends > max(self._lease_ends, self.world.monotonic):
                self._lease_ends = ends
                self.world.after(ends - self.world.monotonic, self._fence, ends)
        super().receive(message)

    def die(self) -> None:
        self.excuse_unreported()  # its successor may be out of reach for longer than the lease
        super().die()

    def _fence(self, lease_ends: float) -> None:
        if self.alive and lease_ends == self._lease_ends:
            self.world.record("lease ran out", self.name)
            self.excuse_unreported()
            for worker in [worker for worker in self.workers.values() if worker.held]:
                worker.die("interrupted")

    def _may_start(self, worker: Worker) -> bool:
        return super()._may_start(worker) and self.world.monotonic < self._lease_ends

    def _post(self, report: Report) -> None:
        self._sent_at[report.incarnation, report.session, report.number] = self.world.monotonic
        if self.world.monotonic >= self.cut_off_until:
            self.world.transmit(self._send, report)
