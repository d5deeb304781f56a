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

from .logging_set_up import HandlerState, restore_root_handlers


class _SetUp(NamedTuple):
    """A module may change these as it is imported, and does so only once."""

    path: list[str]
    warning_filters: list[Any]
    log_handlers: list[HandlerState]
    log_filters: list[Any]
    log_level: int

    @classmethod
    def now(cls) -> "_SetUp":
        path, warning_filters, handlers, log_filters, level = _read_set_up()
        return cls(path[:], warning_filters[:], handlers, log_filters[:], level)


def _read_set_up() -> tuple[Any, ...]:
    root = logging.root
    handlers = [HandlerState.of(handler) for handler in root.handlers] if root.handlers else []
    return sys.path, warnings.filters, handlers, root.filters, root.level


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
        root = logging.root
        usual = self._set_up
        if root.level != usual.log_level:
            root.setLevel(usual.log_level)
        is_restored = restore_root_handlers(usual.log_handlers) and root.filters == usual.log_filters
        self._set_up = usual._replace(log_handlers=[*map(HandlerState.of, root.handlers)])
        return is_restored


def _with_change(usual: Any, before: Any, after: Any) -> Any:
    if after == before:
        return usual
    return [item for item in after if item in usual or item not in before] if type(after) is list else after


def _is_closed(stream: Any) -> bool:
    try:
        return getattr(stream, "closed", False) is True
    except ValueError:  # It is detached.
        return True
