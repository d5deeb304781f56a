"""What the imports have left in buffers is sent before the first fork, or every worker would send it."""

import ctypes
import sys
from contextlib import suppress
from functools import partial
from queue import Full, Queue, SimpleQueue
from typing import Any

from sched_jobs.tracing import tracers

from .objects import instances_of


def stop_queue_listeners() -> list[Any]:
    """Each handles what is in its queue first. Returns those that a worker is to start again."""
    listeners = [
        each
        for each in instances_of("logging.handlers", "QueueListener")
        if each._thread and isinstance(each.queue, Queue | SimpleQueue)
    ]
    for listener in listeners:
        while listener._thread:
            with suppress(Full):
                listener.stop()
    return listeners


def flush_buffers() -> None:
    flushes = [handler.flush for handler in instances_of("logging", "Handler")]
    for module, name in ("trace", "TracerProvider"), ("_logs", "LoggerProvider"):
        providers = instances_of(f"opentelemetry.sdk.{module}", name)
        flushes += [partial(each.force_flush, int(tracers.FLUSH_SECONDS * 1000)) for each in providers]
    if sentry := sys.modules.get("sentry_sdk"):
        flushes.append(sentry.flush)
    flushes += [file.flush for file in instances_of("_io", "_IOBase")]
    for flush in [*flushes, lambda: sys.stdout.flush(), lambda: sys.stderr.flush()]:
        with suppress(Exception):  # Many are closed.
            flush()
    ctypes.CDLL(None).fflush(None)
