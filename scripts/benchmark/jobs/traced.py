"""The sized jobs, with every span recorded and none exported."""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from benchmark.jobs.sized import part as part
from benchmark.jobs.sized import perform as perform
from benchmark.jobs.sized import workflows as workflows
from sched_jobs.opentelemetry import instrument

trace.set_tracer_provider(TracerProvider())
instrument()
