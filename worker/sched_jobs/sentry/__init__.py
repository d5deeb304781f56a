"""`SchedIntegration` reports failed attempts to Sentry, carries its traces, and checks schedules in."""

from collections.abc import Iterator
from contextlib import contextmanager

try:
    import sentry_sdk
except ModuleNotFoundError as error:
    error.add_note("Install it with: pip install sentry-sdk")
    raise
from sentry_sdk.integrations import Integration
from sentry_sdk.scope import add_global_event_processor

from sched_jobs.tracing import tracers
from sched_jobs.tracing.operations import TracedAttempt, TracedEnqueue
from sched_protocol.text import quoted

from . import events, spans
from .check_ins import CheckIns, Monitors

__all__ = ["SchedIntegration"]


class SchedIntegration(Integration):
    """Give it to `sentry_sdk.init(integrations=[...])`, in the application and in the workers.

    `monitors` says which schedules check in. True means those in the jobs' code. A function is given the
    job's name and the schedule's, and returns whether it does, or settings for its monitor.

    Only with `send_arguments` do an attempt's events have its arguments, its meta and local variables.
    """

    identifier = "sched"

    def __init__(self, *, monitors: Monitors = True, send_arguments: bool = False) -> None:
        if not (isinstance(monitors, bool) or callable(monitors)):
            raise TypeError(
                f"monitors must be True, False or a function of job and schedule, not {quoted(monitors)}"
            )
        self.send_arguments = send_arguments
        self.check_ins = CheckIns(monitors)

    @staticmethod
    def setup_once() -> None:
        tracers.install(SchedIntegration.identifier, _Tracer())
        add_global_event_processor(events.drop_schedulers_repeat)


class _Tracer:
    """It stays for good, and so asks each time whether the current client has the integration."""

    @contextmanager
    def enqueue(self, enqueue: TracedEnqueue) -> Iterator[None]:
        if _integration() is None:
            yield
            return
        # Asyncio tasks share their scope, and would leave each other's spans as the current one.
        with sentry_sdk.new_scope(), spans.publishing(enqueue):
            yield

    @contextmanager
    def attempt(self, attempt: TracedAttempt) -> Iterator[None]:
        if (integration := _integration()) is None:
            yield
            return
        with sentry_sdk.isolation_scope() as scope, spans.processing(attempt):
            events.describe_run(scope, attempt, integration.send_arguments)
            with integration.check_ins.around(attempt):
                yield
                events.report_failure(attempt)

    def flush(self) -> None:
        sentry_sdk.flush(tracers.FLUSH_SECONDS)


def _integration() -> SchedIntegration | None:
    integration: SchedIntegration | None = sentry_sdk.get_client().get_integration(SchedIntegration)
    return integration
