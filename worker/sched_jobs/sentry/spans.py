"""Enqueues and attempts become Sentry's spans. Release 2 of its SDK has transactions, and 3 streams spans."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import sentry_sdk
from sentry_sdk import tracing_utils

from sched_jobs.tracing.operations import Attributes, Operation, TracedAttempt, TracedEnqueue

_sdk: Any = sentry_sdk  # The types of one release do not describe the other.
_ORIGIN = "auto.queue.sched"
_META_NAMES = {"sentry-trace": "sentry-trace", "baggage": "sentry-baggage"}
"""Each header has a name in meta. There, `baggage` belongs to OpenTelemetry."""


@contextmanager
def publishing(enqueue: TracedEnqueue) -> Iterator[None]:
    """Outside any span there is none for the enqueue either, but the trace still goes on."""
    parent = _sdk.traces.get_current_span() if _streams() else _sdk.get_current_span()
    with nullcontext() if parent is None else _span("queue.publish", enqueue):
        _inject(enqueue)
        yield


@contextmanager
def processing(attempt: TracedAttempt) -> Iterator[None]:
    """Call it in the attempt's own scopes, which still have the trace of those they were forked from."""
    for scope in sentry_sdk.get_isolation_scope(), sentry_sdk.get_current_scope():
        scope.span = None
        scope.set_transaction_name(attempt.job, "task")
    sentry_sdk.get_isolation_scope().set_new_propagation_context()
    meta = attempt.carrier
    headers = {header: meta[name] for header, name in _META_NAMES.items() if name in meta}
    transaction = None
    if _streams():
        _sdk.traces.continue_trace(headers)
    else:
        transaction = _sdk.continue_trace(headers, "queue.process", attempt.job, "task", _ORIGIN)
    # A span for a lost attempt would measure only its report.
    with nullcontext() if attempt.is_lost else _span("queue.process", attempt, transaction):
        if attempt.definition.spec.is_workflow and not headers:
            _inject(attempt)
        yield


def _inject(operation: Operation) -> None:
    for header, value in sentry_sdk.get_current_scope().iter_trace_propagation_headers():
        if header in _META_NAMES and value:
            operation.headers[_META_NAMES[header]] = value


@contextmanager
def _span(op: str, operation: Operation, transaction: Any = None) -> Iterator[None]:
    if _streams():
        about: Attributes = {"sentry.op": op, "sentry.origin": _ORIGIN}
        if isinstance(operation, TracedAttempt):
            about["sentry.segment.name.source"] = "task"
        with _sdk.traces.start_span(name=operation.job, attributes=about | _attributes(operation)) as span:
            yield
            span.set_attributes(operation.attributes)
            span.status = "error" if operation.failure else "ok"
        return
    if transaction is None:
        span = _sdk.start_span(op=op, name=operation.job, origin=_ORIGIN)
    else:
        span = _sdk.start_transaction(transaction)
    with span:
        yield
        for name, value in _attributes(operation).items():
            span.set_data(name, value)
        span.set_status("internal_error" if operation.failure else "ok")


def _attributes(operation: Operation) -> Attributes:
    """Sentry's pages on queues read two more than the conventions have."""
    attributes = operation.attributes
    if isinstance(operation, TracedAttempt):
        attributes["messaging.message.retry.count"] = operation.context.attempt - 1
        if (details := operation.task.details) and not operation.task.waits:
            waited = max(operation.started_at - details.due_at, 0)
            attributes["messaging.message.receive.latency"] = round(waited * 1000)
    return attributes


def _streams() -> bool:
    """Release 3 has nothing else, and late versions of 2 can be told to."""
    if not hasattr(sentry_sdk, "start_transaction"):
        return True
    is_enabled = getattr(tracing_utils, "has_span_streaming_enabled", None)
    return bool(is_enabled and is_enabled(sentry_sdk.get_client().options))
