"""What the imports have left in buffers is sent before the first fork, or every worker would send it."""

import ctypes
import sys
from contextlib import suppress

from .objects import instances_of


def flush_buffers() -> None:
    flushes = [handler.flush for handler in instances_of("logging", "Handler")]
    if sentry := sys.modules.get("sentry_sdk"):
        flushes.append(sentry.flush)
    flushes += [file.flush for file in instances_of("_io", "_IOBase")]
    for flush in [*flushes, lambda: sys.stdout.flush(), lambda: sys.stderr.flush()]:
        with suppress(Exception):  # Many are closed.
            flush()
    ctypes.CDLL(None).fflush(None)
