"""When an attempt ends, its outcome decides whether the run finishes or is tried again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from random import Random

from msgspec.structs import replace

from sched_protocol.jobs import JobSpec
from sched_protocol.pool.messages import Outcome
from sched_supervisor.core.model import (
    Endings,
    RunColumns,
    RunFields,
    RunRecord,
    TakeProtocol,
    count_failures,
)
from sched_supervisor.core.stages import Stage
from sched_supervisor.core.state import State
from sched_supervisor.core.state.workers import WorkerRecord

from .misfits import Misfits, unfit

CANCELLED = RunFields(error="cancelled on request", reason="cancelled_on_request", cancelling=True)
_UNCOUNTED = ("succeeded", "deferred", "cancelled", "unfit", "suspended")
_SURVIVED = ("raised", "gave_up", "deferred", "suspended")
_REQUEUE_BACKOFF = 0.1
_LONGEST_REQUEUE_BACKOFF = 30.0


class Outcomes:
    def __init__(
        self,
        state: State,
        random: Random,
        misfits: Misfits,
        note_lost: Callable[[WorkerRecord, RunRecord, Outcome, bool], None],
    ) -> None:
        self._history = state.store.history
        self._catalog = state.catalog
        self._limits = state.limits
        self._transitions = state.transitions
        self._workflow_logs = state.workflow_logs
        self._clock = state.clock
        self._random = random
        self._misfits = misfits
        self._note_lost = note_lost

    def settle(self, worker: WorkerRecord, outcomes: Sequence[Outcome]) -> None:
        repeated = [each.run for each in outcomes if each.attempt > 1 and each.ending not in _UNCOUNTED]
        endings = self._history.count_endings(repeated)
        runs = []
        successes = []
        suspended = []
        durations: defaultdict[TakeProtocol, list[float]] = defaultdict(list)
        worker.divide_time(self._clock.monotonic)
        for outcome in outcomes:
            if outcome.ending == "unfit":
                self._misfits.note_refusal(worker)
                self.take_back(worker, [(outcome.run, outcome.attempt)], "held", unfit(outcome.error))
            elif run := worker.release(outcome.run, outcome.attempt):
                worker.attempts += 1
                if run.take and outcome.ending == "interrupted":
                    run.take.refund()
                elif run.take:
                    durations[run.take].append(outcome.finished_at - outcome.started_at)
                whole = _of_whole_attempt(run, outcome) if run.waits else outcome
                if outcome.ending == "succeeded":
                    runs.append(run)
                    successes.append(whole)
                elif outcome.ending == "suspended":
                    self._follow_crashes(run, outcome)
                    run.started_at = whole.started_at
                    suspended.append(run)
                else:
                    self._succeed(runs, successes)  # They go first, to keep the job's last state the latest.
                    runs = []
                    successes = []
                    endings[run.id, outcome.ending] += 1
                    self._follow_crashes(run, outcome)
                    self._retry_or_end(worker, run, whole, endings)
        self._succeed(runs, successes)
        if suspended:
            self._suspend(suspended)
        for take, reported in durations.items():
            take.settle(reported)

    def take_back(
        self,
        worker: WorkerRecord,
        attempts: Iterable[tuple[int, int]],
        stage: Stage = "ready",
        why: RunFields | None = None,
    ) -> None:
        """Requeue runs that never started, as if they had not been dispatched."""
        worker.divide_time(self._clock.monotonic)
        runs = [run for attempt in attempts if (run := worker.release(*attempt))]
        self._limits.refund(runs)
        for run in runs:
            run.attempts -= 1
            if run.take:
                run.take.refund()
        self._undispatch([run for run in runs if not run.cancelling], stage, why or {})
        self._undispatch([run for run in runs if run.cancelling], "cancelled", CANCELLED)
        if any(run.expires_at for run in runs):  # A clock step may have moved those in the store.
            self._transitions.find_next_expiry()

    def abandon(self, worker: WorkerRecord, cause: str) -> None:
        """The worker is dead, and nobody saw how far it had come.

        Its journal has shown what it finished, so in a batch only the next run can have started.
        """
        runs = list(worker.runs.values())
        started = [run for run in runs if run is runs[0] or worker.shared or self._is_async(run)]
        now = self._clock.wall
        outcomes = [
            Outcome(r.id, r.attempts, "interrupted", r.started_at, now, error=cause, is_lost=True)
            for r in started
        ]
        self.settle(worker, outcomes)
        self.take_back(worker, [(run.id, run.attempts) for run in worker.runs.values()])

    def _undispatch(self, runs: list[RunRecord], stage: Stage, fields: RunFields) -> None:
        attempts = RunColumns(attempts=[run.attempts for run in runs])
        self._transitions.move(runs, stage, attempts, **fields | {"worker": None, "started_at": None})

    def _is_async(self, run: RunRecord) -> bool:
        return self._catalog.spec(run.job).sharing == "async"

    def _follow_crashes(self, run: RunRecord, outcome: Outcome) -> None:
        if outcome.ending in _SURVIVED:
            self._limits.end_crash_loop(run.job)
        elif outcome.ending == "crashed":
            self._limits.crash_loops.note_crash(run, self._clock.wall)

    def _succeed(self, runs: list[RunRecord], outcomes: list[Outcome]) -> None:
        self._transitions.note_started(runs)
        each: RunColumns = {
            "started_at": [outcome.started_at for outcome in outcomes],
            "finished_at": [outcome.finished_at for outcome in outcomes],
            "result": [outcome.result for outcome in outcomes],
            "error": [outcome.error for outcome in outcomes],
        }
        self._transitions.move(runs, "succeeded", each, outcomes)
        for job in {run.job for run in runs}:
            self._catalog.note_finish(job, "succeeded", self._clock.wall)
            self._limits.end_crash_loop(job)

    def _suspend(self, runs: list[RunRecord]) -> None:
        self._transitions.note_started(runs)
        for run in runs:
            run.waits += 1
        each = RunColumns(waits=[run.waits for run in runs], started_at=[run.started_at for run in runs])
        self._transitions.move(runs, "suspended", each, error=None)

    def _retry_or_end(self, worker: WorkerRecord, run: RunRecord, outcome: Outcome, endings: Endings) -> None:
        self._transitions.note_started([run])
        self._history.add_attempt(run, worker.id, outcome)
        spec = self._catalog.spec(run.job)
        each = RunColumns(started_at=[outcome.started_at])
        error = outcome.error
        is_cancelled = run.cancelling or outcome.ending == "cancelled"
        delay = None if is_cancelled else self._delay(spec, outcome, endings)
        if run.is_workflow:
            self._workflow_logs.end_attempt(run, is_retried=delay is not None and outcome.ending == "raised")
        if outcome.is_lost:
            self._note_lost(worker, run, outcome, delay is None)
        if is_cancelled:
            self._transitions.move([run], "cancelled", each, [outcome], **CANCELLED)
        elif delay is None:
            if outcome.ending == "crashed" and spec.on_crash == "requeue":
                error = f"{error}; gave up after max_crashes={spec.max_crashes}"
            each["result"] = [outcome.result]
            self._transitions.move(
                [run], "dead" if run.schedule is None else "failed", each, [outcome], error=error
            )
            self._catalog.note_finish(run.job, "failed", self._clock.wall)
        else:
            run.due_at = self._clock.wall + delay
            run.alone = run.alone or outcome.ending in ("crashed", "suspected")
            stage: Stage = "delayed" if delay else "ready"
            self._transitions.move(
                [run], stage, each, [outcome], error=error, due_at=run.due_at, alone=run.alone
            )

    def _delay(self, spec: JobSpec, outcome: Outcome, endings: Endings) -> float | None:
        """How long until the next attempt. None if there is to be none."""
        match outcome.ending:
            case "deferred":
                return outcome.retry_after
            case "raised" | "timed_out" if outcome.retryable and spec.retry.attempts > 1:
                failures = count_failures(endings, outcome.run)
                if failures >= spec.retry.attempts:
                    return None
                longest = _backoff(spec.retry.backoff, failures, spec.retry.max_backoff)
                return longest * self._random.uniform(0.75, 1.0)
            case "crashed" | "suspected" | "interrupted" if spec.on_crash == "requeue":
                repeats = endings[outcome.run, outcome.ending]
                if outcome.ending == "crashed" and repeats >= spec.max_crashes:
                    return None
                if repeats <= 1:
                    return 0.0
                return _backoff(_REQUEUE_BACKOFF, repeats - 1, _LONGEST_REQUEUE_BACKOFF)
            case _:
                return None


def _of_whole_attempt(run: RunRecord, outcome: Outcome) -> Outcome:
    """The replays between a workflow's waits make one attempt together."""
    return replace(
        outcome, attempt=outcome.attempt - run.waits, started_at=run.began_at or outcome.started_at
    )


def _backoff(first: float, times: int, longest: float) -> float:
    return min(first * 2.0 ** min(times - 1, 64), longest)
