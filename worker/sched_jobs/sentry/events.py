"""Each failed attempt becomes one event, and every event from within an attempt names its run."""

import re
from asyncio import CancelledError
from functools import partial
from typing import Any

import sentry_sdk
from sentry_sdk.utils import current_stacktrace

from sched_jobs.attempt import RetryAfter
from sched_jobs.durable import Cancelled, is_repeating
from sched_jobs.endings import decisive
from sched_jobs.tracing.operations import TracedAttempt
from sched_protocol.pool.messages import Outcome

_MECHANISM = {"type": "sched", "handled": False}
_REPORTED = "_sched_reported"
"""An exception has this attribute once an event has told of it. It names the attempt."""
_TITLES = {"timed_out": "JobTimedOut", "interrupted": "JobInterrupted"}
_DJANGO_LOGGERS = ("django.tasks", "django_tasks")
"""They log each task that fails. For an async one, Django 5.2 has lost the exception by then."""
_FRAME = re.compile(r'^  File "(.+)", line (\d+),? in (.+)$', re.MULTILINE)
"""It matches a line of `traceback`'s, and one of `faulthandler`'s."""


def describe_run(scope: sentry_sdk.Scope, attempt: TracedAttempt, send_arguments: bool) -> None:
    task = attempt.task
    tags = {
        "job": task.job,
        "run_id": task.run,
        "attempt": attempt.context.attempt,
        "queue": task.details and task.details.queue,
        "schedule": task.details and task.details.schedule,
    }
    for name, value in tags.items():
        if value:
            scope.set_tag(f"sched.{name}", str(value))
    scope.clear_breadcrumbs()
    scope.add_event_processor(partial(_process, attempt))
    scope.add_event_processor(partial(_add_arguments, attempt) if send_arguments else _drop_variables)


def report_failure(attempt: TracedAttempt) -> None:
    if attempt.failure is None or attempt.outcome is None:
        return
    if attempt.exception is not None:
        sentry_sdk.capture_exception(attempt.exception)
    else:
        sentry_sdk.capture_event(_event_without_exception(attempt, attempt.outcome))


def drop_schedulers_repeat(event: Any, hint: Any) -> Any:
    """An embedded Scheduler logs a job's exception after the attempt is over."""
    is_repeat = event.get("logger") == "sched.scheduler" and hasattr(_exception_of(hint), _REPORTED)
    return None if is_repeat else event


def _process(attempt: TracedAttempt, event: Any, hint: Any) -> Any:
    if is_repeating():  # This also covers the exception that unwinds a workflow at a wait.
        return None
    if (error := _exception_of(hint)) is not None:
        key = attempt.task.run, attempt.task.attempt
        is_halt = isinstance(error, CancelledError) and attempt.context.cancelled.is_set()
        if (
            is_halt
            or isinstance(decisive(error), RetryAfter | Cancelled)
            or vars(error).get(_REPORTED) == key
        ):
            return None
        vars(error)[_REPORTED] = key
        if error is attempt.exception:
            event["exception"]["values"][-1]["mechanism"].update(_MECHANISM)
    elif event.get("logger") in _DJANGO_LOGGERS:
        return None
    event.setdefault("tags", {})["sched.last_attempt"] = "yes" if attempt.is_last(error) else "no"
    return event


def _add_arguments(attempt: TracedAttempt, event: Any, hint: Any) -> Any:
    context = attempt.context
    call = {} if attempt.is_lost else {"sched.args": context.args, "sched.kwargs": context.kwargs}
    event.setdefault("extra", {}).update(call | {"sched.meta": context.meta})
    return event


def _drop_variables(event: Any, hint: Any) -> Any:
    """The arguments are local variables of the job, and of whatever it passes them to."""
    __tracebackhide__ = True
    if sentry_sdk.get_client().options["attach_stacktrace"] and not event.keys() & {"exception", "threads"}:
        # The SDK would add this after the last processor, with its variables.
        event["threads"] = {"values": [{"stacktrace": current_stacktrace(), "current": True}]}
    for part in "exception", "threads":
        for each in event.get(part, {}).get("values", ()):
            for frame in (each.get("stacktrace") or {}).get("frames", ()):
                frame.pop("vars", None)
    return event


def _exception_of(hint: Any) -> BaseException | None:
    return hint["exc_info"][1] if hint and hint.get("exc_info") else None


def _event_without_exception(attempt: TracedAttempt, outcome: Outcome) -> Any:
    title = _TITLES.get(outcome.ending, "WorkerDied")
    exception: dict[str, Any] = {"type": title, "value": outcome.error, "mechanism": dict(_MECHANISM)}
    if frames := _frames(outcome.traceback or ""):
        exception["stacktrace"] = {"frames": frames}
    return {
        "level": "error",
        "exception": {"values": [exception]},
        "fingerprint": ["sched", title, attempt.job],  # Where a job is stopped differs from run to run.
    }


def _frames(stack: str) -> list[dict[str, Any]]:
    """The outermost comes first. A dump has all threads: the one at fault, or else the main one, is taken."""
    threads = [thread for thread in stack.split("\n\n") if "(most recent call first)" in thread]
    threads = [thread for thread in threads if _FRAME.search(thread)]
    if threads:
        found = _FRAME.findall(max(reversed(threads), key=lambda thread: "Current thread" in thread))[::-1]
    else:
        found = _FRAME.findall(stack)
    return [
        {"abs_path": path, "filename": path, "lineno": int(line), "function": function}
        for path, line, function in found
    ]
