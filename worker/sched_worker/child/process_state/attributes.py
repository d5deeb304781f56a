"""Some of a process's state is changed by assignment, and has to be compared after each run."""

import logging
import os
import sys
import warnings
from contextvars import copy_context
from decimal import Context as DecimalContext


class Attributes:
    def __init__(self) -> None:
        self.modules = len(sys.modules)
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._argv = sys.argv[:]
        # A run has a decimal context of its own, unless the boot has made one.
        decimals = [value for value in copy_context().values() if isinstance(value, DecimalContext)]
        self._decimals = [(context, context.prec, context.rounding) for context in decimals]
        self._keep_lists()
        self._keep_logging()

    def restore(self) -> bool:
        sys.stdin, sys.stdout, sys.stderr = self._streams
        if sys.argv != self._argv:
            sys.argv = self._argv[:]
        if sys.path != self._path or warnings.filters != self._filters:
            self._restore_lists()
        if logging.root.level != self._level or logging.root.handlers != self._handlers:
            self._restore_logging()
        for context, precision, rounding in self._decimals:
            context.prec = precision
            context.rounding = rounding
        try:
            if sys.stdin.closed:  # The builtin exit() closes it.
                sys.stdin = open(os.devnull)  # noqa: SIM115
                self._streams = sys.stdin, sys.stdout, sys.stderr
            return not (sys.stdout.closed or sys.stderr.closed)
        except AttributeError:  # The application has put a stream of its own there.
            return True
        except ValueError:  # It is detached.
            return False

    def _restore_lists(self) -> None:
        if len(sys.modules) > self.modules:  # A module that the job imported may have changed them.
            self._keep_lists()
            return
        sys.path[:] = self._path
        warnings.resetwarnings()
        warnings.filters += self._filters  # type: ignore[operator]

    def _restore_logging(self) -> None:
        added = [handler for handler in logging.root.handlers if handler not in self._handlers]
        # A set-up that masks secrets may be made only once, and must not be lost.
        if any(len(sys.modules) > self.modules or _may_mask(handler) for handler in added):
            self._keep_logging()
            return
        logging.root.handlers = self._handlers[:]
        logging.root.setLevel(self._level)

    def _keep_lists(self) -> None:
        self._path = sys.path[:]
        self._filters = [*warnings.filters]

    def _keep_logging(self) -> None:
        self._level = logging.root.level
        self._handlers = logging.root.handlers[:]


def _may_mask(handler: logging.Handler) -> bool:
    is_custom = type(handler).__module__.partition(".")[0] != "logging"
    return (
        is_custom or bool(handler.filters) or type(handler.formatter) not in (type(None), logging.Formatter)
    )
