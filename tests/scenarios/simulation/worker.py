"""This models a worker process. The pool's real accounting holds it by its tickets, journal and messages.

The process moves in small steps, with pauses between them in which the pool may act or the process may die.
"""

from collections import deque
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field

from msgspec.structs import replace

from sched_protocol.jobs import JobSpec
from sched_protocol.pool.messages import Outcome, Task
from sched_protocol.records import Ending
from sched_protocol.values import pack, unpack_call
from sched_worker import messages

from .broken import require
from .jobs import ADDED, CHANGED, draw_attempt
from .observer import Observer
from .workflows import SPECS, WORKFLOWS
from .world import World

BOOT_SECONDS = 0.1
_LONGEST_WAIT_IN_BATCH = 0.021


@dataclass
class Journal:
    """The pool and the worker share it, and it outlives both."""

    outcomes: list[Outcome] = field(default_factory=list)
    taken: int = 0
    _position: int = 0

    def read(self) -> list[Outcome]:
        new = self.outcomes[self._position :]
        self._position = len(self.outcomes)
        return new

    def clear(self) -> None:
        self.outcomes = []
        self._position = 0


@dataclass(eq=False)
class _Attempt:
    task: Task
    started_at: float
    then: Callable[[Outcome], None]
    replayed: Outcome | None
    """A workflow's real function has ended so."""


class Worker:
    def __init__(
        self,
        world: World,
        observer: Observer,
        *,
        id: str,
        pid: int,
        jobs: list[JobSpec],
        deliver: Callable[[int, messages.FromWorker], None],
        on_exit: Callable[["Worker", str], None],
    ) -> None:
        self._world = world
        self._observer = observer
        self.id = id
        self.pid = pid
        self._deliver = deliver
        self._on_exit = on_exit
        self.journal = Journal()
        self.alive = True
        self._is_old = all(job.name != ADDED for job in jobs)
        self._tickets = 0
        self._issued_at = 0.0
        self._inbox: deque[messages.ToWorker] = deque()
        self._outbox: deque[messages.FromWorker] = deque()
        self._is_busy = False
        """Whether the main thread is handling a message. It reads no other meanwhile."""
        self._executing: dict[int, _Attempt] = {}
        self._unreported: set[int] = set()
        self._unrecorded: dict[int, Task] = {}
        """These have started, and neither the journal nor a message has their outcomes."""
        self._halts: dict[int, messages.HaltRun] = {}
        self._after(BOOT_SECONDS, self._post, messages.Booted(jobs, []))

    # The pool calls these.

    def send(self, message: messages.ToWorker) -> None:
        if isinstance(message, messages.Batch) and self._loses("batch lost"):
            return
        if isinstance(message, messages.Batch | messages.Start):
            message.tasks = [copy(task) for task in message.tasks]  # the pool drops its arguments
        self._inbox.append(message)
        self._read_inbox()

    def control(self, message: messages.Control) -> None:
        match message:
            case messages.HaltRun():
                self._world.record(f"halt: {message.ending}", message.run)
                self._observer.runs[message.run].timeouts += message.ending == "timed_out"
                self._halts[message.run] = message
                self._after(self._pause(), self._halt, message.run)
            case messages.WithdrawHalt():
                self._halts.pop(message.run, None)

    def issue_tickets(self, count: int) -> None:
        self._tickets += count
        self._issued_at = self._world.monotonic

    def recall_tickets(self, most: int) -> int:
        if count := min(most, self._tickets):
            self._world.record("taken back", count)
            self._tickets -= count
        return count

    def read_output(self) -> bytes:
        return b""

    def crash_log(self) -> str:
        return ""

    def memory(self) -> int:
        return 0

    def dump_stacks(self) -> None:
        self._world.record("grace ran out", self.id)

    def kill(self) -> None:
        self.die("was killed", "interrupted")

    def kill_descendants(self, since: float) -> None:
        pass

    # The process itself does the rest.

    def die(self, cause: str, ending: Ending | None = None) -> None:
        if not self.alive:
            return
        self.alive = False
        ending = ending or ("crashed" if len(self._unrecorded) == 1 else "suspected")
        for run, task in self._unrecorded.items():
            self._world.record(ending, f"{task.job} {run}.{task.attempt}")
            if run in self._executing:
                self._observer.end(task, ending)
            else:
                self._world.record("died before recording an outcome", run)
                self._observer.lose_outcome(task, ending)
        if any(isinstance(message, messages.Start) for message in self._inbox):
            self._world.record("died before taking up shared runs", self.id)
        if self.journal.outcomes and self._is_busy:
            self._world.record("died with outcomes in its journal", self.id)
        self._world.after(self._pause(), self._exit, cause)

    def _exit(self, cause: str) -> None:
        self._flush()
        self._on_exit(self, cause)

    def _read_inbox(self) -> None:
        if self._inbox and not self._is_busy:
            self._is_busy = True
            is_blocked = self._world.stormy and self._world.chance(0.1 if self._executing else 0.01)
            self._after(self._world.random.uniform(0, 1) if is_blocked else self._pause(), self._handle_next)

    def _handle_next(self) -> None:
        match message := self._inbox.popleft():
            case messages.Batch():
                if len(message.tasks) > 1:
                    self._world.record("batch", len(message.tasks))
                self.journal.outcomes = []
                self.journal.taken = message.before + len(message.tasks)
                self._take_ticket(iter(message.tasks), [])
                return
            case messages.Start():
                self._take_up(message, 0)
                return
            case messages.Probe():
                self._world.record("probed", self.id)
                self._post(messages.ProbeAnswered())
            case messages.Audit():
                self._post(messages.AuditReply(message.number, [*self._unreported]))
            case messages.Shutdown():
                self.die("exited")
        self._is_busy = False
        self._read_inbox()

    def _take_up(self, start: messages.Start, first: int) -> None:
        for index, task in enumerate(start.tasks[first:], first):
            self.journal.taken = start.before + index + 1
            if self._tickets:
                self._tickets -= 1
                self._unreported.add(task.run)
                self._begin(task, then=self._report)
                if self._world.stormy and self._world.chance(0.05):  # It blocks the event loop.
                    self._after(self._world.random.uniform(0, 0.3), self._take_up, start, index + 1)
                    return
        if start.confirm:
            self._world.record("confirmed", self.id)
            self._post(messages.StartConfirmed())
        self._is_busy = False
        self._read_inbox()

    def _take_ticket(self, tasks: Iterator[Task], outcomes: list[Outcome]) -> None:
        if (task := next(tasks, None)) and self._tickets:
            waited = self._world.monotonic - self._issued_at
            require(not outcomes or waited < _LONGEST_WAIT_IN_BATCH, f"run {task.run} waited in a batch")
            self._tickets -= 1
            self._begin(task, then=lambda outcome: self._append_to_journal(tasks, [*outcomes, outcome]))
        else:
            self._end_batch(outcomes)

    def _append_to_journal(self, tasks: Iterator[Task], outcomes: list[Outcome]) -> None:
        outcome = outcomes[-1]
        if self._world.chance(0.01):
            self._world.record("journal full", self.id)
            self._after(self._pause(), self._end_batch, outcomes)
        else:
            self.journal.outcomes.append(outcome)
            self._unrecorded.pop(outcome.run, None)
            self._after(self._pause(), self._take_ticket, tasks, outcomes)

    def _end_batch(self, outcomes: list[Outcome]) -> None:
        self._send_outcomes(outcomes)
        self._is_busy = False
        self._read_inbox()

    def _report(self, outcome: Outcome) -> None:
        self._unreported.remove(outcome.run)
        self._send_outcomes([outcome])

    def _send_outcomes(self, outcomes: list[Outcome]) -> None:
        if not self._loses("outcomes lost"):
            for outcome in outcomes:
                self._unrecorded.pop(outcome.run, None)
            self._post(messages.RunsDone(outcomes))

    def _begin(self, task: Task, then: Callable[[Outcome], None]) -> None:
        if task.job == CHANGED and self._is_old:
            self._world.record("unfit", task.run)
            self._observer.runs[task.run].starts += 1  # A death before its report counts as an attempt.
            now = self._world.wall
            self._after(self._pause(), then, Outcome(task.run, task.attempt, "unfit", now, now, error="old"))
            return
        self._world.record("start", f"{task.job} {task.run}.{task.attempt} on {self.id}")
        self._observer.start(task)
        self._unrecorded[task.run] = task
        replayed = self._observer.stories.replay(task) if task.job in WORKFLOWS else None
        attempt = self._executing[task.run] = _Attempt(task, self._world.wall, then, replayed)
        seconds, ending = draw_attempt(task.job, self._world.random)
        self._after(seconds, self._finish, attempt, replayed.ending if replayed else ending)
        self._halt(task.run)  # a halt can overtake its run

    def _halt(self, run: int) -> None:
        if not (attempt := self._executing.get(run)) or not (halt := self._halts.pop(run, None)):
            return
        if halt.attempt == attempt.task.attempt:
            self._post(messages.HaltedAt(run, "stack"))
            if self._world.chance(0.3):
                self._world.record("halt ignored", run)
            else:
                self._after(0.05, self._finish, attempt, halt.ending, True)

    def _finish(self, attempt: _Attempt, ending: Ending, is_halted: bool = False) -> None:
        task = attempt.task
        if self._executing.get(task.run) is not attempt:
            return
        if ending == "crashed":
            self.die("crashed")
            return
        del self._executing[task.run]
        self._world.record(ending, f"{task.job} {task.run}.{task.attempt}")
        self._observer.end(task, ending)
        outcome = Outcome(task.run, task.attempt, ending, attempt.started_at, self._world.wall)
        outcome.error = None if ending == "succeeded" else ending
        outcome.retry_after = 0.3
        if attempt.replayed and not is_halted:
            outcome = replace(attempt.replayed, finished_at=outcome.finished_at)
        elif task.job in SPECS and ending == "succeeded":
            outcome.result = pack(unpack_call(task.call)[0][0], "the result")
        self._after(self._pause(), attempt.then, outcome)

    def _post(self, message: messages.FromWorker) -> None:
        if not self._outbox:
            self._after(self._pause(), self._flush)
        self._outbox.append(message)

    def _flush(self) -> None:
        while self._outbox:
            self._deliver(self.pid, self._outbox.popleft())

    def _loses(self, kind: str) -> bool:
        """Only a bug would lose such a message, and an audit must mend that."""
        if lost := self._world.stormy and self._world.chance(0.004):
            self._world.record(kind, self.id)
        return lost

    def _pause(self) -> float:
        """Most are short. A few outlast a stall."""
        return 0.03 if self._world.stormy and self._world.chance(0.02) else 0.00005

    def _after(self, seconds: float, step: Callable[..., None], *args: object) -> None:
        self._world.after(seconds, self._step, step, args)

    def _step(self, step: Callable[..., None], args: tuple) -> None:
        if self.alive and self._unrecorded and self._world.stormy and self._world.chance(0.002):
            self.die("died between two steps")
        if self.alive:
            step(*args)
