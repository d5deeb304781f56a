import logging

import pytest
import sentry_sdk
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from sched_jobs.opentelemetry import instrument, uninstrument
from sched_jobs.sentry import SchedIntegration
from sched_jobs.tracing import tracers
from tests.jobs.tracing.sentry_inbox import Inbox


class Tracing:
    def __init__(self):
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.exporter = InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def named(self, start):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(start)]


@pytest.fixture
def otel():
    tracing = Tracing()
    instrument(tracing.provider)
    yield tracing
    uninstrument()


@pytest.fixture
def sentry():
    """Starts the real SDK, without the integrations that would patch this process for other tests."""
    inbox = Inbox()

    class InMemory(Transport):
        def capture_envelope(self, envelope):
            inbox.add(envelope)

    def start(monitors=True, send_arguments=False, **options):
        integration = SchedIntegration(monitors=monitors, send_arguments=send_arguments)
        sentry_sdk.init(
            dsn="http://key@127.0.0.1/1",
            transport=InMemory,
            release="1",
            default_integrations=False,
            integrations=[integration, LoggingIntegration(event_level=logging.ERROR)],
            **options,
        )
        if SchedIntegration.identifier not in tracers.tracers:  # The SDK does this for the first test only.
            SchedIntegration.setup_once()
        return inbox

    with sentry_sdk.isolation_scope():
        yield start
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)
    tracers.uninstall(SchedIntegration.identifier)
