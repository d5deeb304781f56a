"""`instrument()` carries OpenTelemetry's traces from each enqueue into the attempts of its runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

try:
    from opentelemetry import context, propagate, trace
except ModuleNotFoundError as error:
    error.add_note("Install it with: pip install opentelemetry-api")
    raise

from .tracing import tracers
from .tracing.operations import Operation, TracedAttempt, TracedEnqueue

__all__ = ["instrument", "uninstrument"]

_NAME = "opentelemetry"


def instrument(tracer_provider: trace.TracerProvider | None = None) -> None:
    """Trace this process's enqueues and attempts. A second call replaces the first.

    The default is the global provider, which may be set later.
    """
    tracers.install(_NAME, _Tracer(tracer_provider))


def uninstrument() -> None:
    tracers.uninstall(_NAME)


class _Tracer:
    def __init__(self, provider: trace.TracerProvider | None) -> None:
        self._provider = provider
        self._tracer = trace.get_tracer(__name__, tracer_provider=provider)

    @contextmanager
    def enqueue(self, enqueue: TracedEnqueue) -> Iterator[None]:
        with self._span(f"send {enqueue.job}", enqueue, context.get_current(), kind=trace.SpanKind.PRODUCER):
            propagate.inject(enqueue.headers)
            yield

    @contextmanager
    def attempt(self, attempt: TracedAttempt) -> Iterator[None]:
        # It starts from an empty context, so that a run inherits nothing from the worker or from a test.
        parent = propagate.extract(attempt.carrier, context.Context())
        sender = trace.get_current_span(parent).get_span_context()
        lost = attempt.outcome if attempt.is_lost else None
        with self._span(
            f"process {attempt.job}",
            attempt,
            parent,
            kind=trace.SpanKind.CONSUMER,
            links=[trace.Link(sender)] if sender.is_valid else [],
            start_time=_nanoseconds(lost.started_at) if lost else None,
            end_time=_nanoseconds(lost.finished_at) if lost else None,
        ) as span:
            if attempt.definition.spec.is_workflow and not sender.is_valid:
                propagate.inject(attempt.headers)
            yield
            if (failure := attempt.failure) and failure.exception is None and attempt.outcome:
                stop = {
                    "type": failure.kind,
                    "message": failure.message,
                    "stacktrace": attempt.outcome.traceback,
                }
                span.add_event(
                    "exception",
                    {f"exception.{name}": text for name, text in stop.items() if text},
                    _nanoseconds(attempt.outcome.finished_at),
                )

    def flush(self) -> None:
        if force_flush := getattr(self._provider or trace.get_tracer_provider(), "force_flush", None):
            force_flush(int(tracers.FLUSH_SECONDS * 1000))

    @contextmanager
    def _span(
        self,
        name: str,
        operation: Operation,
        parent: context.Context,
        end_time: int | None = None,
        **options: Any,
    ) -> Iterator[trace.Span]:
        span = self._tracer.start_span(name, parent, attributes=operation.attributes, **options)
        token = context.attach(trace.set_span_in_context(span, parent))
        try:
            yield span
            if span.is_recording():
                _record_end(span, operation)
        finally:
            context.detach(token)
            span.end(end_time)


def _record_end(span: trace.Span, operation: Operation) -> None:
    span.set_attributes(operation.attributes)
    if failure := operation.failure:
        span.set_attribute("error.type", failure.kind)
        span.set_status(trace.StatusCode.ERROR, failure.message)
        if failure.exception is not None:
            span.record_exception(failure.exception)


def _nanoseconds(instant: float) -> int:
    return int(instant * 1e9)
