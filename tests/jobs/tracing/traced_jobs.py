"""Jobs for real workers. Spans go to a file, and Sentry's events to the test's server."""

import asyncio
import ctypes
import os
import subprocess
import threading
import time

import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from sched_jobs import context, every, job, on_boot
from sched_jobs.opentelemetry import instrument
from sched_jobs.sentry import SchedIntegration


class ToFile(SpanExporter):
    def export(self, spans):
        with open("spans", "a", buffering=1) as file:
            for span in spans:
                file.write(span.to_json(indent=None) + "\n")


instrument()
sentry_sdk.init(
    dsn=os.environ["TEST_DSN"],
    http_proxy="",
    release="1",
    auto_enabling_integrations=False,
    integrations=[SchedIntegration()],
)


@on_boot
def set_provider():
    """It comes after `instrument()`, and only a flush sends its spans."""
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(ToFile(), schedule_delay_millis=3_600_000))
    trace.set_tracer_provider(provider)


def trace_ids():
    return f"{trace.get_current_span().get_span_context().trace_id:032x}", sentry_sdk.get_traceparent()[:32]


_threads = threading.Barrier(2, timeout=60)
_tasks = asyncio.Barrier(2)


@job
def on_thread():
    _threads.wait()
    subprocess.run(["true"], check=True)
    return trace_ids()


@job
async def on_loop():
    await _tasks.wait()
    return trace_ids()


@job
def fails():
    raise KeyError("cart")


@job(on_crash="fail")
def segfaults():
    ctypes.string_at(0)


@job(max_crashes=2)
def exits():
    os._exit(3)


@job(timeout=0.5, stop_grace=0.1)
def hangs():
    time.sleep(600)


@job(timeout=0.5, stop_grace=60)
def gives_way():
    context().cancelled.wait()


@job(timeout=0.5, stop_grace=60)
async def is_cancelled():
    await asyncio.sleep(600)


@job(timeout=0.5, stop_grace=1)
async def leaves_a_thread():
    await asyncio.to_thread(time.sleep, 600)


@job(on_crash="fail")
def waits():
    open("waiting", "w").close()
    time.sleep(600)


if "NIGHTLY" in os.environ:

    @job(every("1d", run_at_start=True), on_crash="fail")
    def nightly():
        waits()
