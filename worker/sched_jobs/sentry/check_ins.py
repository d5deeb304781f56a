"""A scheduled run checks in with Sentry, which raises the alarm when an expected check-in does not come."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from uuid import NAMESPACE_OID, uuid5

import sentry_sdk
from sentry_sdk.crons import capture_checkin

from sched_jobs.tracing.operations import TracedAttempt
from sched_protocol.durations import MINUTE

from .monitors import Monitor, monitor_for

Monitors = bool | Callable[[str, str], bool | Mapping[str, Any] | None]

log = logging.getLogger("sched.tracing")


class CheckIns:
    """A run has one check-in, which its first attempt opens and its last one closes.

    The attempts between them say nothing, as Sentry takes only six check-ins a minute for each monitor.
    """

    def __init__(self, monitors: Monitors) -> None:
        self._monitors = monitors
        self._last_beats: dict[str, float] = {}
        """For each heartbeat, the minute in which this process last sent one."""

    @contextmanager
    def around(self, attempt: TracedAttempt) -> Iterator[None]:
        monitor = self._monitor_of(attempt)
        if monitor and attempt.task.attempt == 1 and not (monitor.is_heartbeat or attempt.is_lost):
            _send(monitor, attempt, "in_progress")
        yield
        if not (monitor and attempt.is_final and (outcome := attempt.outcome)):
            return
        if monitor.is_heartbeat:
            if self._last_beats.get(monitor.slug) == (minute := outcome.finished_at // MINUTE):
                return
            self._last_beats[monitor.slug] = minute
        # After retries, Sentry measures from the first check-in.
        duration = max(outcome.finished_at - outcome.started_at, 0) if attempt.task.attempt == 1 else None
        _send(monitor, attempt, "ok" if outcome.ending == "succeeded" else "error", duration)

    def _monitor_of(self, attempt: TracedAttempt) -> Monitor | None:
        details = attempt.task.details
        slot = attempt.task.scheduled_for
        if details is None or details.schedule is None or details.rule is None or slot is None:
            return None
        if (settings := self._settings(attempt.job, details.schedule)) is None:
            return None
        try:
            monitor = monitor_for(attempt.definition.spec, details.schedule, details.rule)
        except ValueError as error:
            _warn_once(f"Sentry cannot monitor {attempt.job}: {error}.")
            return None
        if monitor is None:
            return None
        if attempt.task.attempt == 1 and not monitor.is_heartbeat:
            # Sentry has counted such a slot as missed, and a catch-up of many would use up the six.
            following = details.rule.next_slot(slot, slot)
            if following is not None and following <= attempt.started_at:
                return None
        return monitor._replace(settings=settings)

    def _settings(self, job: str, schedule: str) -> dict[str, Any] | None:
        """None if the schedule is not to be monitored."""
        if isinstance(self._monitors, bool):
            return {} if self._monitors and not schedule else None
        try:
            choice = self._monitors(job, schedule)
        except Exception:  # A mistake here must not hide the job's own errors.
            sentry_sdk.capture_exception()
            return None
        return dict(choice) if isinstance(choice, Mapping) else {} if choice else None


def _send(monitor: Monitor, attempt: TracedAttempt, status: str, duration: float | None = None) -> None:
    """The id comes from the run, as another worker may have to close what this one opens."""
    check_in_id = uuid5(NAMESPACE_OID, f"{monitor.slug} {attempt.task.run} {attempt.task.scheduled_for}").hex
    now = attempt.outcome.finished_at if attempt.outcome else attempt.started_at
    config: Any = monitor.config_at(attempt.task.scheduled_for or now, now)
    capture_checkin(monitor.slug, check_in_id, status, duration, config)


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    log.warning("%s", message)
