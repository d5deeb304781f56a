"""Some of a process's state is changed by assignment, and has to be compared after each run."""

import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextvars import copy_context
from decimal import Context as DecimalContext
from typing import Any, NamedTuple


class _SetUp(NamedTuple):
    """A module may change these as it is imported, and does so only once."""

    path: list[str]
    warning_filters: list[Any]
    log_handlers: list[logging.Handler]
    log_filters: list[Any]
    log_level: int

    @classmethod
    def now(cls) -> "_SetUp":
        path, warning_filters, handlers, log_filters, level = _read_set_up()
        return cls(path[:], warning_filters[:], handlers[:], log_filters[:], level)


def _read_set_up() -> tuple[Any, ...]:
    root = logging.root
    return sys.path, warnings.filters, root.handlers, root.filters, root.level


class Attributes:
    def __init__(self) -> None:
        self._set_up = _SetUp.now()
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._argv = sys.argv[:]
        self._tempdir = tempfile.tempdir
        # A run has a decimal context of its own, unless the boot has made one.
        decimals = [value for value in copy_context().values() if isinstance(value, DecimalContext)]
        self._decimals = [(context, context.prec, context.rounding) for context in decimals]

    def import_(self, original: Callable[..., Any], *args: Any) -> Any:
        """What an import changes becomes usual, and what its job has changed does not."""
        before = _SetUp.now()
        try:
            return original(*args)
        finally:
            if (after := _SetUp.now()) != before:
                self._set_up = _SetUp(*map(_with_change, self._set_up, before, after))

    def have_changed(self) -> bool:
        return (
            _read_set_up() != self._set_up
            or (sys.stdin, sys.stdout, sys.stderr) != self._streams
            or sys.argv != self._argv
            or tempfile.tempdir != self._tempdir
            or _is_closed(sys.stdin)
            or _is_closed(sys.stdout)
            or bool(self._decimals and any((c.prec, c.rounding) != (p, r) for c, p, r in self._decimals))
        )

    def restore(self) -> str | None:
        """Returns what could not be put back, if anything."""
        usual = self._set_up
        sys.stdin, sys.stdout, sys.stderr = self._streams
        if _is_closed(sys.stdin):  # The builtin exit() closes it.
            sys.stdin = open(os.devnull)  # noqa: SIM115
            self._streams = sys.stdin, sys.stdout, sys.stderr
        sys.argv = self._argv[:]
        sys.path[:] = usual.path
        tempfile.tempdir = self._tempdir
        if warnings.filters != usual.warning_filters:
            warnings.resetwarnings()
            warnings.filters += usual.warning_filters  # type: ignore[operator]
        for context, precision, rounding in self._decimals:
            context.prec = precision
            context.rounding = rounding
        if not self._restore_logging():
            return "the logging set-up"
        return "the standard streams" if _is_closed(sys.stdout) or _is_closed(sys.stderr) else None

    def _restore_logging(self) -> bool:
        """A handler that was taken away may be closed. One that masks secrets may be added only once."""
        root = logging.root
        usual = self._set_up
        added = [handler for handler in root.handlers if handler not in usual.log_handlers]
        if len(root.handlers) - len(added) < len(usual.log_handlers) or any(map(_may_mask, added)):
            return False
        root.handlers = usual.log_handlers[:]
        if root.level != usual.log_level:
            root.setLevel(usual.log_level)
        return root.filters == usual.log_filters


def _with_change(usual: Any, before: Any, after: Any) -> Any:
    if after == before:
        return usual
    return [item for item in after if item in usual or item not in before] if type(after) is list else after


def _is_closed(stream: Any) -> bool:
    try:
        return getattr(stream, "closed", False) is True
    except ValueError:  # It is detached.
        return True


def _may_mask(handler: logging.Handler) -> bool:
    is_custom = type(handler).__module__.partition(".")[0] != "logging"
    is_plain = handler.formatter is None or type(handler.formatter) is logging.Formatter
    return is_custom or bool(handler.filters) or not is_plain
