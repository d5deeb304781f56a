"""structlog and loguru write to the standard streams without `logging`, and still give one record a call."""

import logging
from collections.abc import Callable
from typing import Any

from sched_worker.system.patching import when_imported, wrap

from .capture import OutputCapture, Stream

_STRUCTLOG_LEVELS = {"exception": logging.ERROR, "err": logging.ERROR, "failure": logging.ERROR}


class LoggingLibraries:
    def __init__(self, capture: OutputCapture) -> None:
        self._capture = capture
        self._loguru: Any = None
        when_imported("loguru", self._follow_loguru)
        when_imported("structlog", self._follow_structlog)

    def flush(self) -> None:
        """A loguru sink with `enqueue=True` writes on a thread of its own."""
        if self._loguru:
            self._loguru.complete()

    def _follow_loguru(self, loguru: Any) -> None:
        self._loguru = loguru.logger
        wrap(Stream, "write", self._write)

    def _follow_structlog(self, structlog: Any) -> None:
        wrap(structlog.BoundLoggerBase, "_proxy_to_logger", self._proxy)

    def _write(self, original: Callable[..., int], stream: Any, text: str) -> int:
        """loguru gives its sinks a text that carries the record."""
        if not isinstance(record := getattr(text, "record", None), dict):
            return original(stream, text)
        with self._capture.as_record(record["level"].no, record["name"]):
            return original(stream, text)

    def _proxy(
        self, original: Callable[..., Any], logger: Any, method: str, /, *args: Any, **kwargs: Any
    ) -> Any:
        """structlog's own loggers only print, so the level is known only here."""
        level = _STRUCTLOG_LEVELS.get(method) or logging.getLevelName(method.upper())
        with self._capture.as_record(level if isinstance(level, int) else logging.INFO, "structlog"):
            return original(logger, method, *args, **kwargs)
