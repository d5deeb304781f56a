"""The run logger writes what each turn did to the log. Past what a person could follow, it only counts."""

import logging
from collections import Counter
from contextlib import suppress
from operator import attrgetter

from sched_protocol.durations import format_duration
from sched_protocol.pool import messages
from sched_protocol.pool.job_log import log_entries
from sched_protocol.text import one_line
from sched_protocol.wire import encode
from sched_supervisor.core.model import RunChange
from sched_supervisor.core.queries import views
from sched_supervisor.core.store import StoreError
from sched_supervisor.engine import EngineState, TurnResult
from sched_supervisor.server.blocking import BlockingCalls
from sched_worker.pool.signals import log_boot_event
from sched_worker.system.reactor import Reactor

_LINES_A_SECOND = 20
"""Each log level gets this many."""
_LISTED_JOBS = 50
_LEVELS = {
    "failed": logging.ERROR,
    "retrying": logging.WARNING,
    "skipped": logging.WARNING,
    "held": logging.WARNING,
}
_VERBS = {
    "retrying": "will run again",
    "cancelled": "was cancelled",
    "skipped": "was skipped",
    "held": "is held",
}
_NO_JOBS = (
    "No jobs were found. Decorate a function with @sched_jobs.job, then name its module or file "
    "(sched-supervisor jobs.py), or install a project that lists it under "
    '[project.entry-points."sched.jobs"].'
)

_error_of = attrgetter("error")

log = logging.getLogger("sched")


class RunLogger:
    def __init__(self, state: EngineState, reactor: Reactor, blocking: BlockingCalls) -> None:
        self._state = state
        self._reactor = reactor
        self._blocking = blocking
        self._logged: Counter[int] = Counter()
        self._unlogged: Counter[str] = Counter()
        self._store_error: str | None = None
        self._defined: dict[str | None, int] = {}
        """A hash of the jobs of each code id shows whether they have changed."""

    def log_turn(self, result: TurnResult) -> None:
        if result.failure or self._store_error:
            self._log_store_error(result.failure)
        for warning in result.warnings:
            log.warning("%s", warning)
        for event in result.events:
            self._log_event(event)
        for change in result.changes:
            if change.milestone == "succeeded" and any(map(_error_of, change.outcomes)):
                for run, outcome in zip(change.runs, change.outcomes, strict=True):
                    level = logging.WARNING if outcome.error else logging.INFO  # Its result is lost.
                    self._log_change(RunChange("succeeded", [run], outcomes=[outcome]), level)
            elif change.milestone != "queued":
                self._log_change(change, _LEVELS.get(change.milestone, logging.INFO))

    def flush(self) -> None:
        if self._unlogged:
            log.info("Also: %s.", ", ".join(f"{count:,} {what}" for what, count in self._unlogged.items()))
        self._logged.clear()
        self._unlogged.clear()

    def _log_store_error(self, failure: Exception | None) -> None:
        store_error = str(self._state.store_error) if self._state.store_error else None
        if store_error is None:
            log.info("Working again.")
        elif store_error != self._store_error:
            bug = None if isinstance(failure, StoreError) else failure
            log.error("Nothing can be recorded, so no run starts: %s", store_error, exc_info=bug)
        self._store_error = store_error

    def _log_event(self, event: messages.PoolEvent) -> None:
        match event:
            case messages.OutputWritten():
                log_entries(event.logged, f"run {event.run}", run=event.run, job=event.job)
            case messages.JobsDefined() if event.code_id:
                digest = hash(encode(event))
                if digest == self._defined.get(event.code_id):
                    return
                self._defined[event.code_id] = digest
                with self._blocking, suppress(StoreError):  # The engine will meet it too.
                    _list_jobs(self._state, sorted(spec.name for spec in event.jobs))
            case _:
                log_boot_event(event)

    def _log_change(self, change: RunChange, level: int) -> None:
        if not self._logged:
            self._reactor.after(1.0, self.flush)
        count = len(change.runs)
        room = max(_LINES_A_SECOND - self._logged[level], 0)
        logged = count if log.level <= logging.DEBUG else min(count, room)
        self._logged[level] += logged
        if count > logged:
            self._unlogged[change.milestone] += count - logged
        for index, run in enumerate(change.runs[:logged]):
            text = _describe(change, change.outcomes[index] if change.outcomes else None)
            extra = {"run": run.id, "job": run.job, "event": change.milestone}
            log.log(level, "Run %d of %s %s", run.id, one_line(run.job), text, extra=extra)


def _describe(change: RunChange, outcome: messages.Outcome | None) -> str:
    text = _VERBS.get(change.milestone, change.milestone)
    if outcome is None:
        return f"{text}: {change.error}" if change.error else text
    if outcome.ending == "succeeded":
        seconds = round(outcome.finished_at - outcome.started_at, 3)
        text += f" in {format_duration(seconds)}" if seconds > 0 else ""
    reason = change.error or outcome.error
    text += f": {reason}" if reason else ""
    if outcome.traceback and change.milestone == "failed":
        text += f"\n{outcome.traceback.rstrip()}"
    return text


def _list_jobs(state: EngineState, names: list[str]) -> None:
    if not names:
        log.warning(_NO_JOBS)
    for job in views.job_infos(state.core, names[:_LISTED_JOBS]):
        otherwise = f"{job.schedules:,} stored schedules" if job.schedules else "when enqueued"
        upcoming = f", next at {job.next_at.astimezone().isoformat(' ', 'seconds')}" if job.next_at else ""
        log.info("Job %s: %s%s", one_line(job.name), job.spec.schedule or otherwise, upcoming)
    if len(names) > _LISTED_JOBS:
        log.info("... and %d more jobs: see `sched jobs`.", len(names) - _LISTED_JOBS)
