"""These are the tracers of this process. Whatever one of them raises, the enqueue or the job goes on."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Protocol

from sched_jobs.client.enqueue_hooks import Enqueuing, hooks

from .headers import add_headers
from .operations import TracedAttempt, TracedEnqueue

FLUSH_SECONDS = 2.0


class Tracer(Protocol):
    """No exception passes through a tracer's blocks. The operation says how it has ended."""

    def enqueue(self, enqueue: TracedEnqueue) -> AbstractContextManager[None]: ...

    def attempt(self, attempt: TracedAttempt) -> AbstractContextManager[None]: ...

    def flush(self) -> None: ...


tracers: dict[str, Tracer] = {}


def install(name: str, tracer: Tracer) -> None:
    """It replaces any tracer of that name."""
    tracers[name] = tracer
    if _trace_enqueue not in hooks:
        hooks.append(_trace_enqueue)


def uninstall(name: str) -> None:
    if tracers.pop(name, None) and not tracers:
        hooks.remove(_trace_enqueue)


def trace_attempt(attempt: TracedAttempt) -> AbstractContextManager[None]:
    return _within(tracer.attempt(attempt) for tracer in [*tracers.values()])


def flush() -> None:
    """Send what the tracers hold. It is done on threads, as an exporter may ignore its timeout."""
    threads = [
        threading.Thread(target=_logging_errors()(tracer.flush), name="sched-flush", daemon=True)
        for tracer in tracers.values()
    ]
    deadline = time.monotonic() + FLUSH_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())


@contextmanager
def _trace_enqueue(enqueuing: Enqueuing) -> Iterator[None]:
    enqueue = TracedEnqueue(enqueuing)
    with _within(tracer.enqueue(enqueue) for tracer in [*tracers.values()]):
        with _logging_errors():
            add_headers(enqueuing, enqueue.headers)
        try:
            yield
        except BaseException as error:
            enqueue.exception = error
            raise


@contextmanager
def _within(blocks: Iterable[AbstractContextManager[None]]) -> Iterator[None]:
    with ExitStack() as stack:
        for block in blocks:
            with _logging_errors():
                block.__enter__()
                stack.callback(_leave, block)
        yield


def _leave(block: AbstractContextManager[None]) -> None:
    with _logging_errors():
        block.__exit__(None, None, None)


@contextmanager
def _logging_errors() -> Iterator[None]:
    try:
        yield
    except Exception:
        import logging

        logging.getLogger("sched.tracing").warning("A tracer has failed. The work goes on.", exc_info=True)
