"""A job's changes to logging are undone where that is safe. Otherwise its worker has to be replaced."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple


class HandlerState(NamedTuple):
    handler: logging.Handler
    level: int
    formatter: logging.Formatter | None
    filters: list[Any]

    @classmethod
    def of(cls, handler: logging.Handler) -> "HandlerState":
        return cls(handler, handler.level, handler.formatter, handler.filters[:])

    @property
    def outline(self) -> tuple[Any, ...]:
        """It is the same for a handler that the same configuration has made again."""
        texts = getattr(self.formatter, "_fmt", None), getattr(self.handler, "baseFilename", None)
        return type(self.handler), self.level, type(self.formatter), texts, [*map(type, self.filters)]


def restore_root_handlers(usual: list[HandlerState]) -> bool:
    """A handler that was taken away may be closed. One that masks secrets may be added only once."""
    root = logging.root
    handlers = [state.handler for state in usual]
    if not all(handler in root.handlers for handler in handlers):
        return [state.outline for state in usual] == _outlines_of(root)
    if any(_may_mask(handler) for handler in root.handlers if handler not in handlers):
        return False
    root.handlers = handlers
    for handler, level, formatter, filters in usual:
        handler.level = level
        handler.formatter = formatter
        handler.filters = filters[:]
    return True


def save_loggers(_: None) -> Callable[[], None]:
    """A whole configuration cannot be undone. But it may come out as it was, as after `django.setup()`."""
    loggers = [
        each for each in [*logging.root.manager.loggerDict.values()] if isinstance(each, logging.Logger)
    ]

    def read() -> list[tuple[Any, ...]]:
        return [(each.level, each.disabled, each.propagate, _outlines_of(each)) for each in loggers]

    def check() -> None:
        if read() != usual:
            raise PermissionError

    usual = read()
    return check


def _outlines_of(logger: logging.Logger) -> list[tuple[Any, ...]]:
    return [HandlerState.of(handler).outline for handler in logger.handlers]


def _may_mask(handler: logging.Handler) -> bool:
    is_custom = type(handler).__module__.partition(".")[0] != "logging"
    is_plain = handler.formatter is None or type(handler.formatter) is logging.Formatter
    return is_custom or bool(handler.filters) or not is_plain
