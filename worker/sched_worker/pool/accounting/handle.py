"""A worker handle follows one worker as it boots, serves, drains and exits, and decides what it accepts."""

import logging
from collections.abc import Collection, Iterator

from sched_protocol.pool import messages
from sched_protocol.pool.messages import AttemptEvent, PoolEvent
from sched_protocol.text import one_line
from sched_worker.config import PoolConfig
from sched_worker.messages import (
    AuditReply,
    Booted,
    HaltedAt,
    OutcomeHeld,
    ProbeAnswered,
    Shutdown,
    Spoiled,
    StartConfirmed,
)

from .assignments import Assignments, returned
from .audit import Auditor
from .ports import Emit, PoolClock, Timer, WorkerPort

_LEAST_EXIT_SECONDS = 5.0
"""A drained worker has at least this long for its shutdown hooks."""
_LONGEST_BLOCK = 60.0
"""A worker that has no run, and answers nothing for this long, is replaced."""

Notice = StartConfirmed | ProbeAnswered | Spoiled | HaltedAt | OutcomeHeld | AuditReply | AttemptEvent

log = logging.getLogger("sched")


class WorkerHandle:
    def __init__(
        self,
        profile: messages.WorkerStarted,
        port: WorkerPort,
        config: PoolConfig,
        clock: PoolClock,
        emit: Emit,
    ) -> None:
        self._profile = profile
        self.started_at = profile.started_at
        self.port = port
        self._config = config
        self._clock = clock
        self._emit = emit
        self._stop_graces: dict[str, float] = {}
        self.assignments = Assignments(port, clock, self._pass_on, self._stop_graces)
        self._auditor = Auditor(port, clock, self.assignments.held)
        self.is_unconfirmed = False
        """Whether the engine waits to hear that the worker has taken up all that it was sent."""
        self.booted: Booted | None = None
        self.draining = False
        self.may_recycle = True
        """It may not while no other worker can boot."""
        self._is_spoiled = False
        self._ready: messages.WorkerReady | None = None
        self._runs_left = config.max_runs
        self._memory = 0
        self._exit_timer: Timer | None = None
        emit(profile)

    @property
    def is_blocked(self) -> bool:
        return self.assignments.pickup.blocked_since is not None

    def snapshot(self) -> Iterator[PoolEvent]:
        yield self._profile
        if self._ready:
            yield self._ready
        if self.draining:
            yield messages.WorkerDraining(self.port.id)
        yield messages.WorkerBlocked(self.port.id, self.is_blocked)
        yield messages.MemorySampled(self.port.id, self._memory)

    def start_serving(self) -> None:
        assert self.booted
        self._stop_graces.update({spec.name: spec.stop_grace for spec in self.booted.jobs})
        self._ready = messages.WorkerReady(self.port.id, frozenset(self._stop_graces), self.booted.is_traced)
        self._emit(self._ready)

    def execute(self, command: messages.Execute) -> None:
        assignments = self.assignments
        has_room = not assignments.held or (assignments.shared and command.shared)
        is_open = has_room and not (self.draining or self.is_blocked or self._is_spoiled)
        most = max(self._runs_left, 0) if self._runs_left is not None and self.may_recycle else None
        if accepted := command.tasks[:most] if is_open else []:
            assignments.hand_over(accepted, command.shared, command.confirm)
        if refused := command.tasks[len(accepted) :]:
            self._emit(returned(self.port.id, refused))
        if self._runs_left is not None and command.shared:
            self._runs_left -= len(accepted)
        self.is_unconfirmed |= command.confirm
        self._confirm()

    def finish(self, outcomes: list[messages.Outcome]) -> None:
        self.assignments.finish(outcomes)
        if self._runs_left is not None and not self.assignments.shared:
            self._runs_left -= sum(outcome.ending != "unfit" for outcome in outcomes)
        self._exit_if_drained()

    def receive(self, message: Notice) -> None:
        match message:
            case ProbeAnswered():
                self.assignments.pickup.unblock()
                self._confirm()
            case Spoiled():
                advice = "If every job needs that, do it in @on_boot."
                log.warning("Replacing worker %d, as %s. %s", self.port.pid, one_line(message.cause), advice)
                self._is_spoiled = True
                self.assignments.pickup.withdraw()
            case StartConfirmed():
                self._confirm()
            case HaltedAt():
                self.assignments.halts.note_stack(message.run, message.stack)
            case OutcomeHeld():
                self.assignments.halts.spare(message.run)
            case AuditReply():
                # Only the worker's death proves that nothing of a lost run executes, and shows if it started.
                if lost := self._auditor.find_lost(message):
                    log.warning("Worker %d has lost track of run %d. Replacing it.", self.port.pid, lost[0])
                    self.assignments.kill(f"its worker lost track of run {lost[0]}, and was killed")
                self._confirm()
            case _:
                self._emit(message)

    def needs_recycling(self) -> bool:
        if self.draining or not (self.may_recycle or self._is_spoiled):
            return False
        most = self._config.max_memory
        is_spent = self._runs_left is not None and self._runs_left <= 0
        return self._is_spoiled or is_spent or (most is not None and self.port.memory() > most)

    def inspect(self) -> None:
        self._auditor.ask_if_due()
        since = self.assignments.pickup.blocked_since
        is_stuck = since is not None and self._clock.monotonic() >= since + _LONGEST_BLOCK
        if is_stuck and self.may_recycle and not self.assignments.held:
            log.warning("Worker %d has no run, yet takes none. Replacing it.", self.port.pid)
            self.port.kill()
        if (memory := self.port.memory()) != self._memory:
            self._memory = memory
            self._emit(messages.MemorySampled(self.port.id, memory))

    def drain(self) -> None:
        """Let the worker finish what it is executing, and then exit."""
        if not self.draining:
            self.draining = True
            self._emit(messages.WorkerDraining(self.port.id))
            self.assignments.take_back()
            self._exit_if_drained()

    def on_exit(self, exit_cause: str) -> None:
        """The worker and all that it started are dead, and its last messages have been delivered."""
        if self._exit_timer:
            self._exit_timer.cancel()
        self.assignments.close(exit_cause)
        self._emit(messages.WorkerGone(self.port.id))

    def _pass_on(self, event: PoolEvent) -> None:
        self._emit(event)
        if type(event) is messages.WorkerBlocked:  # Its last runs may just have been taken back.
            self._exit_if_drained()

    def _confirm(self) -> None:
        if self.is_unconfirmed and not self.assignments.pickup.untaken:
            self.is_unconfirmed = False
            self._emit(messages.TasksTaken(self.port.id))

    def _exit_if_drained(self) -> None:
        if not self.draining or self.assignments.held or self._exit_timer:
            return
        if self.booted:
            self.port.send(Shutdown())
        timeout = max(self._config.grace, _LEAST_EXIT_SECONDS) if self.booted else 0
        self._exit_timer = self._clock.after(timeout, self.port.kill)


def snapshot_of(handles: Collection[WorkerHandle]) -> list[PoolEvent]:
    closing = messages.PoolSnapshot(
        attempts={h.port.id: [(t.run, t.attempt) for t in h.assignments.held.values()] for h in handles},
        sharing=tuple(h.port.id for h in handles if h.assignments.shared),
        unconfirmed=tuple(h.port.id for h in handles if h.is_unconfirmed),
    )
    return [*(event for handle in handles for event in handle.snapshot()), closing]
