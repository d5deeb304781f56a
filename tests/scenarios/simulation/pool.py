"""These model the supervisor's own pool and a remote one, around the real session and the real accounting."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from sched_protocol.jobs import JobSpec
from sched_protocol.pool import messages
from sched_protocol.pool.backlog import PORTION
from sched_protocol.pool.session import CommandBatch, PoolSession, Report
from sched_worker.config import PoolConfig
from sched_worker.messages import Booted, FromWorker, RunsDone
from sched_worker.pool.accounting.assignments import returned
from sched_worker.pool.accounting.handle import WorkerHandle, snapshot_of

from .broken import require
from .observer import Observer
from .worker import BOOT_SECONDS, Journal, Worker
from .world import LEASE, Clock, World

_HEARTBEAT_SECONDS = 1.0
_GATHER_SECONDS = 0.002


@dataclass
class Folder:
    """It outlives a pool."""

    journals: dict[str, Journal] = field(default_factory=dict)
    uncommitted: dict[int, int] = field(default_factory=dict)
    """These runs have ended in these attempts, and the store may not know. Only the checks read this."""


class Pool:
    """It lives in the supervisor's process, so its messages are lost only when a turn is void."""

    def __init__(
        self,
        world: World,
        observer: Observer,
        name: str,
        deployed: Callable[[], list[JobSpec]],
        send: Callable[[Report], None],
        folder: Folder,
    ) -> None:
        self.world = world
        self._observer = observer
        self.name = name
        self._deployed = deployed
        self._send = send
        self.folder = folder
        self._clock = Clock(world)
        self._config = PoolConfig(
            workers=world.random.randint(1, 3),
            threads=world.random.choice((1, 1, 2)),
            max_runs=world.random.choice((None, None, None, 10)),
        )
        self.handles: dict[int, WorkerHandle] = {}
        self.alive = True
        self._lost_commands = 0
        self._code_id = messages.pool_id_of(name)
        # With a small portion, the events of a short outage already take several reports.
        portion = world.random.choice((PORTION, PORTION._replace(size=6000, writes=2)))
        recovered = [messages.AttemptsEnded(worker, j.outcomes) for worker, j in folder.journals.items()]
        self._session = PoolSession(name, self._snapshot, inherited=recovered, portion=portion)
        self._backlog = self._session.backlog
        self._spent = dict.fromkeys(folder.journals, self._backlog.added)
        """A dead worker's journal may go once the backlog is committed up to this position."""
        self._is_gathering = False
        self._code = deployed()
        self._generation = 1
        self._defined: list[messages.PoolEvent] = []
        self._pids = count(1)
        self._fill()
        self._clock.after(BOOT_SECONDS, self._define)
        self._clock.after(0, self._heartbeat)

    def receive(self, batch: CommandBatch) -> None:
        if not self.alive:
            return
        for command in self._session.receive(batch):
            self._apply(command)
        require(
            self._session.losses <= self._lost_commands, "the engine counts runs that the pool never lost"
        )
        for worker, position in list(self._spent.items()):
            if position <= self._backlog.committed:
                del self._spent[worker], self.folder.journals[worker]
        if self._session.is_opening:
            self.world.record("new session", self.name)
        if self._session.has_report:
            self._report()
        elif self._session.is_settled:
            self.folder.uncommitted.clear()

    def die(self) -> None:
        self.alive = False
        self._clock.stop()
        self._allow_repeats(trust_journals=True)
        for handle in self.handles.values():
            handle.port.kill()

    def lose_journals(self) -> None:
        self._allow_repeats(trust_journals=False)
        self.folder.journals.clear()

    def lie(self, liar: WorkerHandle) -> None:
        """Claim successes for earlier attempts, for other workers' runs, and for a run that never was."""
        claims = [(2**40, 1)]
        for handle in self.handles.values():
            claims += [(t.run, t.attempt - (handle is liar)) for t in handle.assignments.held.values()]
        now = self.world.wall
        outcomes = [messages.Outcome(run, attempt, "succeeded", now, now) for run, attempt in claims]
        self._emit(messages.AttemptsEnded(liar.port.id, outcomes))

    def _allow_repeats(self, trust_journals: bool) -> None:
        """The pool's memory is lost, so a run may be repeated unless a journal has its outcome."""
        journaled = {(o.run, o.attempt) for j in self.folder.journals.values() for o in j.outcomes}
        held = {(t.run, t.attempt) for h in self.handles.values() for t in h.assignments.held.values()}
        at_risk = held.union(self.folder.uncommitted.items())
        self.folder.uncommitted |= held & journaled  # A power cut may yet take the journal.
        for run, _ in at_risk - journaled if trust_journals else at_risk:
            self._observer.runs[run].may_repeat = True

    def _emit(self, event: messages.PoolEvent) -> None:
        self._backlog.add(event)
        if not self._is_gathering:
            self._is_gathering = True
            self._clock.after(_GATHER_SECONDS, self._flush)

    def _emit_for_worker(self, event: messages.PoolEvent) -> None:
        if isinstance(event, messages.AttemptsEnded):
            self.folder.uncommitted |= {outcome.run: outcome.attempt for outcome in event.outcomes}
        self._emit(event)

    def _apply(self, command: messages.PoolCommand) -> None:
        if isinstance(command, messages.ReloadWorkers):
            self._clock.after(BOOT_SECONDS, self._reload)
        elif isinstance(command, messages.Execute) and not self._may_start():
            self._emit(returned(command.worker, command.tasks))
        elif handle := next((h for h in self.handles.values() if h.port.id == command.worker), None):
            if isinstance(command, messages.Cancel):
                handle.assignments.cancel(command.run, command.attempt)
            elif self.world.stormy and not command.confirm and self.world.chance(0.01):
                self.world.record("command lost", [task.run for task in command.tasks])
                self._lost_commands += 1
            else:
                handle.execute(command)
                self._recycle_if_needed(handle)

    def _may_start(self) -> bool:
        return True

    def _on_message(self, pid: int, message: FromWorker) -> None:
        if not self.alive:
            return
        handle = self.handles[pid]
        match message:
            case RunsDone():
                handle.finish(message.outcomes)
                self._recycle_if_needed(handle)
            case Booted():
                handle.booted = message
                if not handle.draining:
                    handle.start_serving()
            case _:
                handle.receive(message)

    def _on_exit(self, worker: Worker, cause: str) -> None:
        if self.alive:
            self.handles.pop(worker.pid).on_exit(cause)
            self._spent[worker.id] = self._backlog.added
            self._fill()

    def _recycle_if_needed(self, handle: WorkerHandle) -> None:
        if handle.needs_recycling():
            self.world.record("recycled", handle.port.id)
            handle.drain()
            self._fill()

    def _fill(self) -> None:
        while sum(not handle.draining for handle in self.handles.values()) < self._config.workers:
            pid = next(self._pids)
            worker = Worker(
                self.world,
                self._observer,
                id=messages.worker_id(pid, self.name),
                pid=pid,
                jobs=self._code,
                deliver=self._on_message,
                on_exit=self._on_exit,
            )
            self.folder.journals[worker.id] = worker.journal
            profile = messages.WorkerStarted(
                worker=worker.id,
                pid=pid,
                host="host",
                started_at=self.world.wall,
                queues=None,
                excluded=[],
                threads=self._config.threads,
                async_limit=3,
                confirms=True,
                generation=self._generation,
            )
            self.handles[pid] = WorkerHandle(
                profile, worker, self._config, self._clock, self._emit_for_worker
            )

    def _define(self) -> None:
        self._defined = [messages.JobsDefined(self._code_id, self._code)]
        self._emit(*self._defined)

    def _reload(self) -> None:
        if self.world.chance(0.25):
            self.world.record("failed reload")
            self._emit(messages.Reloaded("the new code does not boot"))
            return
        self.world.record("reload")
        self._code = self._deployed()
        self._generation += 1
        self._define()
        self._emit(messages.Reloaded(None))
        for handle in self.handles.values():
            handle.drain()
        self._fill()

    def _snapshot(self) -> list[messages.PoolEvent]:
        return self._defined + snapshot_of(self.handles.values())

    def _heartbeat(self) -> None:
        for handle in self.handles.values():
            handle.inspect()
        self._report(held=sum(len(handle.assignments.held) for handle in self.handles.values()))
        self._clock.after(_HEARTBEAT_SECONDS, self._heartbeat)

    def _flush(self) -> None:
        self._is_gathering = False
        if self._session.has_report:
            self._report()

    def _report(self, held: int | None = None) -> None:
        report = self._session.report(held=held)
        has_snapshot = any(isinstance(event, messages.PoolSnapshot) for event in report.events)
        if report.number == 1 and not has_snapshot:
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

    def receive(self, batch: CommandBatch) -> None:
        if self.world.monotonic < self.cut_off_until:
            return
        if batch.number:
            ends = self._sent_at[batch.incarnation, batch.session, batch.committed] + LEASE
            if ends > max(self._lease_ends, self.world.monotonic):
                self._lease_ends = ends
                self._clock.after(ends - self.world.monotonic, lambda: self._check_lease(ends))
        super().receive(batch)

    def die(self) -> None:
        self._allow_repeats(trust_journals=False)  # its successor may be out of reach for a whole lease
        super().die()

    def _check_lease(self, lease_ends: float) -> None:
        if lease_ends == self._lease_ends:
            self.world.record("lease ran out", self.name)
            self._allow_repeats(trust_journals=False)
            for handle in self.handles.values():
                if handle.assignments.held:
                    handle.assignments.kill("its lease ran out")

    def _may_start(self) -> bool:
        return self.world.monotonic < self._lease_ends

    def _post(self, report: Report) -> None:
        self._sent_at[report.incarnation, report.session, report.number] = self.world.monotonic
        if self.world.monotonic >= self.cut_off_until:
            self.world.transmit(self._send, report)
