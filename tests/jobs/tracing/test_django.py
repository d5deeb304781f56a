"""Django's tasks and transactions, in a process of their own so that Django's globals stay out of pytest."""

PROGRAM = """
import django
from django.conf import settings

settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}},
    INSTALLED_APPS=[] if django.VERSION >= (6,) else ["django_tasks"],
    TASKS={"default": {"BACKEND": "sched_jobs.django.backend.Backend"}},
)
django.setup()

import sentry_sdk
from django.db import transaction
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sentry_sdk.integrations.django import DjangoIntegration
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from sched_jobs import on_enqueue
from sched_jobs.opentelemetry import instrument
from sched_jobs.sentry import SchedIntegration
from sched_supervisor.testing import Sched

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task

events = []

class InMemory(Transport):
    def capture_envelope(self, envelope):
        events.extend(filter(None, [envelope.get_event()]))

integrations = [SchedIntegration(), DjangoIntegration(), LoggingIntegration(event_level=40)]
sentry_sdk.init(
    dsn="http://key@127.0.0.1/1", transport=InMemory, release="1", default_integrations=False,
    integrations=integrations,
)
provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
instrument(provider)
user = "ann"
on_enqueue(lambda meta: meta.update(user=user))

@task
def plain():
    raise KeyError

@task
async def awaited():
    raise KeyError

with Sched(raise_errors=False) as sched:
    with transaction.atomic():
        with provider.get_tracer("test").start_as_current_span("request") as request:
            plain.enqueue()
            awaited.enqueue()
        user = "another by the time of the commit"
    sched.drain()
    assert [run.meta["user"] for run in sched.runs()] == ["ann", "ann"]

spans = [span for span in exporter.get_finished_spans() if span.name.startswith("process")]
assert [span.context.trace_id for span in spans] == [request.get_span_context().trace_id] * 2
assert [span.attributes["error.type"] for span in spans] == ["KeyError"] * 2
print([event["tags"]["sched.job"] for event in events])
"""


def test_a_task_has_the_trace_and_meta_of_its_call_and_fails_with_one_event(supervisor):
    supervisor.write("shop.py", PROGRAM)

    assert supervisor.python("import shop") == "['shop.plain', 'shop.awaited']\n"
