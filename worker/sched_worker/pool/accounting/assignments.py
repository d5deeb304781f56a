"""Assignments track the runs that one worker holds, until each has been returned or has ended."""

from collections.abc import Iterable, Mapping
from itertools import islice

from sched_protocol.pool.messages import AttemptsEnded, AttemptsReturned, Outcome, Task
from sched_protocol.records import Ending
from sched_worker.messages import Batch, Start, reason_for

from .halts import Halts
from .output import OutputReader
from .pickup import PickupWatch
from .ports import Emit, PoolClock, Timer, WorkerPort

STALL_SECONDS = 0.02
"""A batch that is not done by then is taken back, so that no run waits behind a long one."""


class Assignments:
    """Assignments are a worker's runs: one batch, executed in turn, or shared runs, executed together.

    One run of a batch stays held until the worker says that it is done, unless the worker is known to be
    blocked. So no new tickets reach the pipe while the worker might still take one for the old batch.
    """

    def __init__(
        self, port: WorkerPort, clock: PoolClock, emit: Emit, stop_graces: Mapping[str, float]
    ) -> None:
        self._port = port
        self._clock = clock
        self._emit = emit
        self.held: dict[int, Task] = {}
        """The tasks are in the order in which they were sent, and have lost their arguments."""
        self.shared = False
        self.pickup = PickupWatch(port, clock, emit, self._return_unstarted)
        self._started_at: dict[int, float] = {}
        """It has the runs that are known to have been executing. The others are in a batch."""
        self._handed_at = 0.0
        self._journaled: dict[int, Outcome] = {}
        self._output = OutputReader(port.read_output, f"worker {port.pid}", clock, self.held, emit)
        self.halts = Halts(port, clock, stop_graces, self.kill, self._withdraw_if_unstarted)
        self._stall: Timer | None = None
        self._killed_because: str | None = None

    def hand_over(self, tasks: list[Task], shared: bool, confirm: bool) -> None:
        self.shared = shared
        self._handed_at = self._clock.wall_time()
        self.held.update({task.run: task for task in tasks})
        self._port.journal.clear()
        self._journaled.clear()
        self._port.issue_tickets(len(tasks))
        before = self.pickup.sent
        self._port.send(Start(tasks, before, confirm) if shared else Batch(tasks, before))
        self.pickup.note_sent(len(tasks))
        for task in tasks:
            task.call, task.log = b"", None
        if shared or len(tasks) == 1:
            for task in tasks:
                self._watch(task, self._handed_at)
        else:
            self._stall = self._clock.after(STALL_SECONDS, self.take_back)

    def finish(self, outcomes: list[Outcome]) -> None:
        """The worker says that these are done and, in a batch, that it will start no more."""
        if len(self.held) == 1 and self.halts.halting and self.halts.halting.keys() & self.held:
            self._port.kill_descendants(since=min(self._started_at.values()))
        self._end(outcomes)
        if not self.shared:
            self._disarm_stall()
            self._recall(len(self.held))

    def take_back(self) -> None:
        """Leave the worker only the run of its batch that it has reached."""
        if self._stall is None:
            return
        self._disarm_stall()
        self._recall(len(self.held) - 1)
        self._read_journal()
        *finished, reached = self.held
        self._end([self._journaled[run] for run in finished])
        self._watch(self.held[reached], self._start_of_next())

    def cancel(self, run: int, attempt: int) -> None:
        self.take_back()
        task = self.held.get(run)
        if task and task.attempt == attempt:
            self.halts.halt(task, "cancelled")

    def kill(self, because: str) -> None:
        """Kill the worker, for a reason for which its runs are not to blame."""
        if not self._killed_because:
            self._killed_because = because
            self._port.kill()

    def read_output(self) -> None:
        self._read_journal()  # first: a run that ends after this marks its end in the pipe
        self._output.collect(self._journaled, self.shared)

    def close(self, exit_cause: str) -> None:
        """Account for every run of a worker that has died, with all that it started."""
        self._disarm_stall()
        self.pickup.close()
        if self.shared:
            self._return_unstarted()
        else:
            self._recall(len(self.held))
        self._read_journal()
        self._end(self._journaled.values())
        crash_log = self._port.crash_log() or None
        self._end([self._last_outcome(task, exit_cause, crash_log) for task in self.held.values()])

    def _withdraw_if_unstarted(self, task: Task) -> bool:
        """A run that has not begun has nothing to stop, and has not used its time."""
        untaken = islice(reversed(self.held), self.pickup.untaken)
        return task.run in untaken and self.pickup.withdraw() and task.run not in self.held

    def _return_unstarted(self) -> bool:
        if not (untaken := min(self.pickup.untaken, len(self.held))):
            return False
        # A lost message leaves spare tickets.
        count = min(self._port.recall_tickets(len(self.held)), untaken)
        self._return_last(count)
        if not self.held:
            self._disarm_stall()
        return count > 0

    def _last_outcome(self, task: Task, exit_cause: str, crash_log: str | None) -> Outcome:
        ending: Ending = "crashed" if len(self.held) == 1 else "suspected"
        error = f"its worker {exit_cause}"
        stack = crash_log
        if halting := self.halts.halting.get(task.run):
            ending = halting.ending
            stack = halting.stack or crash_log
            error = f"{reason_for(halting.ending, task)}, and was killed"
        elif self._killed_because:
            ending = "interrupted"
            error = self._killed_because
            stack = None
        started_at = self._started_at.get(task.run) or self._start_of_next()
        now = self._clock.wall_time()
        return Outcome(
            task.run, task.attempt, ending, started_at, now, error=error, traceback=stack, is_lost=True
        )

    def _watch(self, task: Task, started_at: float) -> None:
        self._started_at[task.run] = started_at
        if task.timeout:
            left = min(task.timeout, task.timeout - (self._clock.wall_time() - started_at))
            self.halts.time_out(task, left)

    def _disarm_stall(self) -> None:
        if self._stall:
            self._stall.cancel()
            self._stall = None

    def _start_of_next(self) -> float:
        return max((outcome.finished_at for outcome in self._journaled.values()), default=self._handed_at)

    def _read_journal(self) -> None:
        self._journaled.update({outcome.run: outcome for outcome in self._port.journal.read()})

    def _recall(self, most: int) -> None:
        if most:
            self._return_last(self._port.recall_tickets(most))

    def _return_last(self, count: int) -> None:
        if count:
            tasks = [self.held.popitem()[1] for _ in range(count)]
            self._forget(tasks)
            self._emit(returned(self._port.id, reversed(tasks)))

    def _end(self, outcomes: Iterable[Outcome]) -> None:
        self._output.collect(self._journaled, self.shared)
        if ended := [outcome for outcome in outcomes if self.held.pop(outcome.run, None)]:
            self._forget(ended)
            self._emit(AttemptsEnded(self._port.id, ended))

    def _forget(self, departed: Iterable[Task | Outcome]) -> None:
        runs = {each.run for each in departed}
        if watched := self._started_at.keys() & runs:
            for run in watched:
                del self._started_at[run]
            self.halts.forget(watched)
        self._output.close(runs)


def returned(worker: str, tasks: Iterable[Task]) -> AttemptsReturned:
    return AttemptsReturned(worker, [(task.run, task.attempt) for task in tasks])
