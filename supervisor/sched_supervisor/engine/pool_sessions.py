"""The engine keeps a session and a lease for each pool, takes in its events and sends it commands."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import inf
from random import Random

from sched_protocol.pool import messages
from sched_protocol.pool.messages import pool_id_of, pool_of
from sched_protocol.pool.session import CommandBatch, Report
from sched_protocol.records import Problem
from sched_supervisor.core.core import Core

from .turn import TurnResult

_QUIET_SECONDS = 3.0
"""A pool that has been silent this long gets no more runs."""
_LEASE_MARGIN = 2.0
"""A deposed leader may go on acknowledging reports until its next check of the store."""
_MEMORY_SECONDS = 3600.0
"""A lost pool is remembered for longer than any of its reports could be on its way."""


@dataclass(slots=True)
class _Session:
    seen_at: float
    number: int = 0
    is_open: bool = False
    superseded: bool = False
    received: int = 0
    sent: int = 0
    commands: list[messages.PoolCommand] = field(default_factory=list)
    boot_error: str | None = None
    defined: messages.JobsDefined | None = None
    """The pool's jobs are kept for as long as it may be alive."""


class PoolSessions:
    def __init__(self, core: Core, own: str, random: Random, lease: float) -> None:
        self._own = own
        self._random = random
        self._lease = lease + _LEASE_MARGIN
        self._clock = core.clock
        self.booted_at: float | None = None
        """When the engine's own pool first defined its jobs."""
        self._defined: set[str] = set()
        """These pools have had their jobs committed. Those in `_defining` may still await the commit."""
        self.restart(core)

    def restart(self, core: Core) -> None:
        """Begin a new incarnation, in which every pool must open a new session."""
        self._core = core
        self.incarnation = self._random.randrange(1, 2**62)
        absent = (worker.pool for worker in core.workers.by_id.values())
        self._sessions = {pool: _Session(self._clock.monotonic) for pool in absent}
        """They are in the order in which their pools were first seen."""
        self._to_answer: dict[str, _Session] = {}
        self._defining: set[str] = set()
        self._next_check = self._clock.monotonic
        self._next_sweep = self._clock.monotonic + _MEMORY_SECONDS

    def __contains__(self, pool: object) -> bool:
        return pool in self._sessions

    def receive(self, report: Report, result: TurnResult) -> None:
        session = self._sessions.get(report.pool)
        if session is None:
            session = self._sessions[report.pool] = _Session(self._clock.monotonic)
        is_current = report.incarnation == self.incarnation
        if session.superseded:
            session.seen_at = self._clock.monotonic  # If it were forgotten, it could pass for a successor.
            return
        if is_current and report.session < session.number:
            return
        opening = is_current and report.session > session.number and report.number == 1
        if opening:
            session.number = report.session
            session.is_open = True
            session.received = 0
            session.sent = 0
            session.commands = []
        in_session = is_current and session.is_open and report.session == session.number
        if in_session and report.number <= session.received:
            return
        if not in_session or report.number > session.received + 1:
            new_session = CommandBatch(self.incarnation, report.session, number=0, committed=0, commands=[])
            result.commands.append((report.pool, new_session))
            return
        session.received = report.number
        session.seen_at = self._clock.monotonic
        self._to_answer[report.pool] = session
        for event in report.events:
            self._apply_event(report.pool, event, result)
        if opening:
            self._supersede_those_before(report.pool)
            self._next_check = self._clock.monotonic

    def release_killed(self, endings: list[messages.AttemptsEnded]) -> None:
        """Free the runs of each pool whose workers have all died, without waiting out its lease."""
        dead = {ended.worker: ended for ended in endings}
        for pool in dict.fromkeys(map(pool_of, dead)):
            workers = self._core.workers.of_pool(pool)
            if workers and all(worker.id in dead for worker in workers):
                for worker in workers:
                    self._core.worker_events.observe(worker, dead[worker.id])
                self._lose(pool, "its supervisor was killed or lost the lead")

    @property
    def has_others(self) -> bool:
        """Whether any pool but the engine's own takes commands."""
        return any(session.is_open and pool != self._own for pool, session in self._sessions.items())

    def send(self, commands: Iterable[messages.WorkerCommand]) -> None:
        """A command for a pool with no session is dropped: its snapshot will set things right."""
        for command in commands:
            self._post(pool_of(command.worker), command)

    def reload(self) -> bool:
        return self._post(self._own, messages.ReloadWorkers())

    def after_commit(self, result: TurnResult) -> None:
        """Acknowledge the turn's reports, and let its commands go."""
        running = self._core.workers.count_by_pool() if self._to_answer else {}
        for pool, session in self._to_answer.items():
            session.sent += 1
            batch = CommandBatch(
                self.incarnation, session.number, session.sent, session.received, session.commands
            )
            batch.running = running.get(pool, 0)
            result.commands.append((pool, batch))
            session.commands = []
        self._to_answer.clear()
        self._defined |= self._defining

    def expire(self, result: TurnResult) -> None:
        now = self._clock.monotonic
        if now >= self._next_sweep:
            self._forget_lost()
        if now < self._next_check:
            return
        self._next_check = inf
        with_workers = {worker.pool for worker in self._core.workers.by_id.values()}
        for pool, session in self._sessions.items():
            if pool == self._own or not (session.is_open or session.defined or pool in with_workers):
                continue
            if session.is_open and now >= session.seen_at + _QUIET_SECONDS:
                self._close(pool, session)
                if pool in with_workers:
                    result.warnings.append(f"Pool {pool} has fallen silent, and gets no more runs.")
            if now >= session.seen_at + self._lease:
                self._lose(pool, "its pool was out of reach until its lease ran out")
            else:
                timeout = _QUIET_SECONDS if session.is_open else self._lease
                self._next_check = min(self._next_check, session.seen_at + timeout)

    def wait(self) -> float:
        return self._next_check - self._clock.monotonic

    def set_back(self, seconds: float) -> None:
        if self.booted_at is not None:
            self.booted_at -= seconds

    def problems(self) -> Iterator[Problem]:
        for pool, session in self._sessions.items():
            if session.is_open and session.boot_error:
                yield Problem("boot", pool_id_of(pool), f"Workers cannot boot: {session.boot_error}")

    def _forget_lost(self) -> None:
        now = self._clock.monotonic
        self._next_sweep = now + _MEMORY_SECONDS
        kept = {self._own, *(worker.pool for worker in self._core.workers.by_id.values())}
        self._sessions = {
            pool: session
            for pool, session in self._sessions.items()
            if pool in kept or session.is_open or session.defined or now < session.seen_at + _MEMORY_SECONDS
        }
        self._defined.intersection_update(self._sessions)
        self._defining.intersection_update(self._sessions)

    def _apply_event(self, pool: str, event: messages.PoolEvent, result: TurnResult) -> None:
        core = self._core
        result.events.append(event)
        match event:
            case messages.JobsDefined():
                self._sessions[pool].defined = event
                self._define(event, starting=pool not in self._defined and pool not in self._defining)
                self._defining.add(pool)
                if pool == self._own and self.booted_at is None:
                    self.booted_at = self._clock.wall
            case messages.OutputWritten() | messages.ProgressReported():
                core.worker_events.record_output(event)
            case messages.PoolSnapshot():
                core.worker_events.reconcile(pool, event)
            case messages.BootStatus():
                self._sessions[pool].boot_error = event.error
            case messages.EventEmitted():
                pass
            case messages.Reloaded():
                if pool != self._own:
                    result.events.pop()  # Nobody here asked for it.
            case _ if pool_of(event.worker) == pool:
                core.worker_events.observe(core.workers.get_or_add(event.worker), event)
            case _ if pool_id_of(pool_of(event.worker)) == pool_id_of(pool):
                if worker := core.workers.by_id.get(event.worker):  # It is from the last pool's journal.
                    core.worker_events.observe(worker, event)

    def _define(self, defined: messages.JobsDefined, starting: bool) -> None:
        """A job stays while any pool with its code id has it, as in the middle of a rolling deployment."""
        jobs = {spec.name: spec for copy in self._copies_of(defined) for spec in copy.jobs}
        for spec in defined.jobs:
            for alias in spec.aliases:
                jobs.pop(alias, None)
        jobs |= {spec.name: spec for spec in defined.jobs}
        self._core.definitions.define(messages.JobsDefined(defined.code_id, list(jobs.values())), starting)

    def _copies_of(self, defined: messages.JobsDefined) -> list[messages.JobsDefined]:
        known = (session.defined for session in self._sessions.values())
        return [copy for copy in known if copy and copy.code_id == defined.code_id]

    def _lose(self, pool: str, cause: str) -> None:
        """The jobs of the last pool with a code id are kept, so that their runs wait for its return."""
        self._core.worker_events.lose_pool(pool, cause)
        session = self._sessions[pool]
        defined = session.defined
        session.defined = None
        if defined and (copies := self._copies_of(defined)) and defined not in copies:
            self._define(copies[-1], starting=False)
        elif defined:  # Other code may have some of its jobs too, as after a canary, and now has the say.
            specs = {spec.name: spec for spec in defined.jobs}
            for other in [each.defined for each in self._sessions.values() if each.defined]:
                if any(specs.get(spec.name, spec) != spec for spec in other.jobs):
                    self._define(other, starting=False)

    def _post(self, pool: str, command: messages.PoolCommand) -> bool:
        session = self._sessions.get(pool)
        if session is None or not session.is_open:
            return False
        session.commands.append(command)
        self._to_answer[pool] = session
        return True

    def _close(self, pool: str, session: _Session) -> None:
        session.is_open = False
        self._to_answer.pop(pool, None)
        for worker in self._core.workers.of_pool(pool):
            worker.profile = worker.kind = None

    def _supersede_those_before(self, successor: str) -> None:
        for pool, session in self._sessions.items():
            if pool == successor:
                return
            if pool_id_of(pool) == pool_id_of(successor) and not session.superseded:
                session.superseded = True
                self._close(pool, session)
                self._lose(pool, "its supervisor or pool was killed")
