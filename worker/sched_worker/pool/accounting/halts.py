"""A halt stops a run at a cancel or a timeout. The worker is asked first, and killed after the grace."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from sched_protocol.pool.messages import Task
from sched_worker.messages import Halt, HaltRun, WithdrawHalt

from .ports import PoolClock, Timer, WorkerPort

_UNANSWERED_HALTS = 64
"""More wait their turn, and their grace with them: a worker needs seconds to stop thousands of runs."""
_STACK_DUMP_SECONDS = 0.05


@dataclass(slots=True)
class Halting:
    task: Task
    ending: Halt
    stack: str | None = None


class Halts:
    def __init__(
        self,
        port: WorkerPort,
        clock: PoolClock,
        stop_graces: Mapping[str, float],
        kill: Callable[[str], None],
        withdraw_unstarted: Callable[[Task], bool],
    ) -> None:
        self._port = port
        self._clock = clock
        self._stop_graces = stop_graces
        self._kill = kill
        self._withdraw_unstarted = withdraw_unstarted
        self.halting: dict[int, Halting] = {}
        self._unsent: OrderedDict[int, Halting] = OrderedDict()
        self._unanswered: set[int] = set()
        self._timers: dict[int, Timer] = {}
        self._finished: set[int] = set()
        self._is_dumping = False

    def time_out(self, task: Task, seconds: float) -> None:
        self._arm(task.run, seconds, partial(self.halt, task, "timed_out"))

    def halt(self, task: Task, ending: Halt) -> None:
        if not (task.run in self.halting or task.run in self._finished or self._withdraw_unstarted(task)):
            self._disarm(task.run)
            self.halting[task.run] = self._unsent[task.run] = Halting(task, ending)
            self._send_halts()

    def note_stack(self, run: int, stack: str) -> None:
        if halting := self.halting.get(run):
            halting.stack = stack
            self._unanswered.discard(run)
            self._send_halts()

    def spare(self, run: int) -> None:
        """The run has finished, and only its outcome is still to come."""
        self._finished.add(run)
        self._withdraw(run)
        self._send_halts()

    def forget(self, runs: set[int]) -> None:
        """These runs have left the worker."""
        if not (self._timers or self.halting or self._finished):
            return
        self._finished -= runs
        for run in self._timers.keys() & runs:
            self._disarm(run)
        for run in self.halting.keys() & runs:
            del self.halting[run]
            self._withdraw(run)
        self._send_halts()

    def _withdraw(self, run: int) -> None:
        self._disarm(run)
        self._unsent.pop(run, None)
        if run in self._unanswered:
            self._unanswered.remove(run)
            self._port.control(WithdrawHalt(run))

    def _send_halts(self) -> None:
        while self._unsent and len(self._unanswered) < _UNANSWERED_HALTS:
            run, halting = self._unsent.popitem(last=False)
            self._unanswered.add(run)
            self._port.control(HaltRun(run, halting.task.attempt, halting.ending))
            self._arm(run, self._stop_graces[halting.task.job], partial(self._force, run))

    def _force(self, run: int) -> None:
        if not self._is_dumping:  # one dump has the stacks of all
            self._is_dumping = True
            self._port.dump_stacks()
            self._clock.after(_STACK_DUMP_SECONDS, partial(setattr, self, "_is_dumping", False))
        self._arm(run, _STACK_DUMP_SECONDS, partial(self._kill, f"its worker was killed to stop run {run}"))

    def _arm(self, run: int, seconds: float, callback: Callable[[], None]) -> None:
        self._timers[run] = self._clock.after(seconds, callback)

    def _disarm(self, run: int) -> None:
        if timer := self._timers.pop(run, None):
            timer.cancel()
