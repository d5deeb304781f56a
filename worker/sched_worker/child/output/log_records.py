"""Each call of a logger gives the pool one record, with its level and its logger.

The application's handlers stay in charge. What the first of them writes to the standard streams is the
record's text, so nothing passes by their filters and formatters. Only a record that meets no handler at all
is formatted here.
"""

import logging
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from queue import Queue, SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary

from sched_worker.system.patching import pass_for, when_imported, wrap

from .capture import OutputCapture, current_run
from .entries import formatted_entry, unformatted_entry

_QUEUE_SECONDS = 0.05
"""The end of a run waits this long for a QueueListener to come to its records."""
_STANDARD_FILES = {
    "/dev/stdout",
    "/dev/stderr",
    "/dev/fd/1",
    "/dev/fd/2",
    "/proc/self/fd/1",
    "/proc/self/fd/2",
}


@dataclass(slots=True)
class _Delivery:
    """This follows one record on its way through the handlers."""

    record: logging.LogRecord
    run: int | None
    is_sent: bool = False
    in_file: tuple[logging.Handler, logging.LogRecord] | None = None
    """The first handler that wrote it to a file, and the record as that handler's filters left it."""


_delivery: ContextVar[_Delivery | None] = ContextVar("sched_delivery", default=None)


class LogRecords:
    def __init__(self, capture: OutputCapture) -> None:
        self._capture = capture
        self._stream = capture.stream
        self._runs: WeakKeyDictionary[logging.LogRecord, int] = WeakKeyDictionary()
        """The runs of the records that wait in a MemoryHandler."""
        self._queued: WeakKeyDictionary[logging.LogRecord, int] = WeakKeyDictionary()
        """Likewise for a QueueListener."""
        self._dequeued = threading.Condition()
        self._packages: set[str] | None = None
        """The top packages of the jobs, once the boot is over."""
        self._stderr: Any = self._stream
        logging.root.setLevel(logging.INFO)
        logging.lastResort = logging.NullHandler()
        wrap(logging, "basicConfig", self._basic_config)
        wrap(logging.Logger, "callHandlers", self._call_handlers, logging.__file__)
        wrap(logging.Handler, "handle", self._handle, logging.__file__)
        pass_for(logging.__file__, self._deliver)
        wrap(logging.FileHandler, "emit", self._emit_to_file)
        when_imported("logging.handlers", self._follow_handlers)

    def end_boot(self, jobs: Iterable[Callable[..., Any]]) -> None:
        self._packages = {str(getattr(job, "__module__", "")).partition(".")[0] for job in jobs}
        self._stderr = sys.stderr

    def flush(self, run: int) -> None:
        if self._queued:
            with self._dequeued:
                self._dequeued.wait_for(lambda: run not in self._queued.values(), _QUEUE_SECONDS)

    def _call_handlers(self, original: Callable[..., None], logger: logging.Logger, record: Any) -> None:
        delivery = self._deliver(original, logger, _Delivery(record, current_run()))
        if delivery.is_sent:
            return
        handlers = [*logger.handlers]
        while logger.propagate and logger.parent:
            logger = logger.parent
            handlers += logger.handlers
        if logger is not logging.root:  # It keeps to itself, so only Python's last resort applies.
            if not handlers and record.levelno >= logging.WARNING:
                self._send_unhandled(delivery)
        elif handlers := [handler for handler in handlers if type(handler) is not logging.NullHandler]:
            self._copy_from_file(delivery, handlers)
        elif record.levelno >= logging.WARNING or not self._is_of_library(record):
            self._send_unhandled(delivery)

    def _is_of_library(self, record: logging.LogRecord) -> bool:
        """Nobody has asked for a library's chatter, which may hold a URL with its key."""
        _, is_installed, inside = str(record.pathname).rpartition("-packages/")
        package = inside.partition("/")[0].removesuffix(".py")
        return (
            bool(is_installed)
            and package not in (self._packages or ())
            and not str(record.name).startswith("sched.")
        )

    def _deliver(self, original: Callable[..., None], owner: Any, delivery: _Delivery) -> _Delivery:
        token = _delivery.set(delivery)
        try:
            original(owner, delivery.record)
        finally:
            _delivery.reset(token)
        return delivery

    def _handle(self, original: Callable[..., Any], handler: logging.Handler, record: Any) -> Any:
        with self._capture.collecting() as pieces:
            result = original(handler, record)
        if pieces:
            delivery = _delivery.get()
            if delivery is None or delivery.record is not record:  # A MemoryHandler passes on earlier ones.
                delivery = _Delivery(record, self._runs.get(record) or current_run())
            if not delivery.is_sent:
                delivery.is_sent = True
                self._capture.send_record(
                    delivery.run, formatted_entry(pieces.text, record.levelno, record.name)
                )
        return result

    def _emit_to_file(self, original: Callable[..., None], handler: Any, record: logging.LogRecord) -> None:
        if handler.baseFilename in _STANDARD_FILES:  # Else its text would come unmarked, beside our copy.
            handler.stream = self._stream
        original(handler, record)
        delivery = _delivery.get()
        if delivery and not delivery.in_file and delivery.record.created == record.created:
            delivery.in_file = handler, record

    def _copy_from_file(self, delivery: _Delivery, handlers: Iterable[logging.Handler]) -> None:
        """If the application has a console too, then that says what is to be shown."""
        is_for_files = all(isinstance(handler, logging.FileHandler) for handler in handlers)
        if delivery.in_file and is_for_files and not delivery.is_sent:
            handler, record = delivery.in_file
            with suppress(Exception):  # The handler has met the same error, and reported it.
                entry = formatted_entry(handler.format(record), record.levelno, record.name)
                self._capture.send_record(delivery.run, entry)

    def _send_unhandled(self, delivery: _Delivery) -> None:
        record = delivery.record
        try:
            entry = unformatted_entry(record)
            if self._stderr is self._stream:
                self._capture.send_record(delivery.run, entry)
                return
            with self._capture.as_record(record.levelno, record.name):  # That stream may mask it.
                print(record.levelname, entry, file=self._stderr, flush=True)
        except Exception:
            logging.Handler().handleError(record)

    def _basic_config(self, original: Callable[..., None], **options: Any) -> None:
        """`logging.info()` calls it when there is no handler, which would change the run's later records."""
        if options or self._packages is None or sys._getframe(2).f_globals is not vars(logging):
            original(**options)

    def _follow_handlers(self, handlers: Any) -> None:
        wrap(handlers.BufferingHandler, "emit", self._buffer)
        wrap(handlers.QueueHandler, "enqueue", self._enqueue)
        wrap(handlers.QueueListener, "handle", self._dequeue)

    def _buffer(self, original: Callable[..., None], handler: Any, record: logging.LogRecord) -> None:
        if run := current_run():
            self._runs[record] = run
        original(handler, record)

    def _enqueue(self, original: Callable[..., None], handler: Any, record: Any) -> None:
        is_local = isinstance(handler.queue, Queue | SimpleQueue) and isinstance(record, logging.LogRecord)
        if is_local and (run := current_run()):
            with self._dequeued:
                self._queued[record] = run
        original(handler, record)

    def _dequeue(self, original: Callable[..., None], listener: Any, record: Any) -> None:
        if not isinstance(record, logging.LogRecord):  # A subclass may queue anything.
            original(listener, record)
            return
        delivery = self._deliver(original, listener, _Delivery(record, self._queued.get(record)))
        self._copy_from_file(delivery, listener.handlers)
        with self._dequeued:
            self._queued.pop(record, None)
            self._dequeued.notify_all()
