"""Pools report on their workers, and this applies those events to the workers' records and to their runs."""

from operator import attrgetter

from sched_protocol.pool import messages

from .retention.space import DiskSpace
from .runs.admin import RunAdmin
from .runs.outcomes import Outcomes
from .scheduling.clock_steps import ClockSteps
from .state import State
from .state.workers import Window, WorkerRecord
from .workflows.replays import Replays

_commands_of = attrgetter("commands")


class WorkerEvents:
    def __init__(
        self,
        state: State,
        outcomes: Outcomes,
        replays: Replays,
        space: DiskSpace,
        steps: ClockSteps,
        admin: RunAdmin,
    ) -> None:
        self._history = state.store.history
        self._workers = state.workers
        self._lanes = state.lanes
        self._crash_loops = state.limits.crash_loops
        self._clock = state.clock
        self._outcomes = outcomes
        self._replays = replays
        self._space = space
        self._clock_steps = steps
        self._admin = admin

    def observe(self, worker: WorkerRecord, event: messages.PoolEvent) -> None:
        match event:
            case messages.AttemptsEnded():
                outcomes = self._space.fit_outcomes(worker, event.outcomes)
                has_commands = any(map(_commands_of, outcomes))
                (self._replays if has_commands else self._outcomes).settle(worker, outcomes)
                if self._clock_steps.pending:  # Their retries are timed by the new clock.
                    self._clock_steps.exempt_runs([outcome.run for outcome in event.outcomes])
            case messages.AttemptsReturned():
                self._outcomes.take_back(worker, event.attempts)
            case messages.TasksTaken():
                worker.window = Window()
            case messages.WorkerStarted():
                worker.profile = event
                worker.booting_since = self._clock.monotonic
                if worker.jobs is not None:  # Its queues may have changed.
                    self._set_jobs(worker, worker.jobs)
            case messages.WorkerReady():
                worker.is_traced = event.is_traced
                self._crash_loops.boot_seconds = self._clock.monotonic - worker.booting_since
                self._set_jobs(worker, event.jobs)
            case messages.WorkerDraining():
                worker.draining = True
            case messages.WorkerBlocked():
                worker.is_blocked = event.is_blocked
            case messages.MemorySampled():
                worker.memory = event.memory
            case messages.WorkerGone():
                self._remove(worker)
        if (worker.draining or isinstance(event, messages.WorkerGone)) and not worker.runs:
            self._charge_replacement(worker)

    def record_output(self, event: messages.OutputWritten | messages.ProgressReported) -> None:
        """Store an attempt's output or progress, unless it is no longer the run's current one."""
        worker = self._workers.holder(event.run)
        if worker is None or not worker.holds(event.run, event.attempt):
            return
        run = worker.runs[event.run]
        if isinstance(event, messages.ProgressReported):
            self._history.set_progress(run.id, event.progress)
            return
        run.output_tail = event.tail or run.output_tail
        if event.text and (output := self._space.fit_output(run, event)):
            self._history.add_output(run, output)

    def reconcile(self, pool: str, snapshot: messages.PoolSnapshot) -> None:
        """Requeue the attempts that a snapshot lacks, and cancel those that the pool should not have."""
        for worker in self._workers.of_pool(pool):
            held = snapshot.attempts.get(worker.id)
            if held is None:
                self._remove(worker)
                continue
            self._take_back_all_but(worker, held)
            worker.shared = worker.id in snapshot.sharing
            worker.window = Window.after_snapshot(worker.id in snapshot.unconfirmed)
            for run_id, attempt in held:
                if not worker.holds(run_id, attempt) or worker.runs[run_id].cancelling:
                    self._admin.commands.append(messages.Cancel(worker.id, run_id, attempt))

    def lose_pool(self, pool: str, cause: str) -> None:
        """The pool's workers are known to be dead."""
        for worker in self._workers.of_pool(pool):
            self._outcomes.abandon(worker, cause)
            del self._workers.by_id[worker.id]

    def _charge_replacement(self, worker: WorkerRecord) -> None:
        """The run that ended last has killed, spoiled or used up the worker, so it pays for the next boot."""
        if worker.charge_last_run and not self._workers.is_outdated(worker):
            worker.charge_last_run(self._crash_loops.boot_seconds)
        worker.charge_last_run = None

    def _set_jobs(self, worker: WorkerRecord, jobs: frozenset[str]) -> None:
        if self._workers.set_jobs(worker, jobs):
            self._lanes.regroup()

    def _remove(self, worker: WorkerRecord) -> None:
        self._take_back_all_but(worker, [])
        del self._workers.by_id[worker.id]

    def _take_back_all_but(self, worker: WorkerRecord, held: list[tuple[int, int]]) -> None:
        attempts = [(run.id, run.attempts) for run in worker.runs.values()]
        kept = set(held)
        self._outcomes.take_back(worker, [attempt for attempt in attempts if attempt not in kept])
