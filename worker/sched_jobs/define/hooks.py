"""Functions that run around a worker's life, and around each attempt."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

Hook = Callable[..., Any]
_H = TypeVar("_H", bound=Hook)

boot_hooks: list[Hook] = []
shutdown_hooks: list[Hook] = []
around_hooks: list[Hook] = []
async_wrappers: list[Callable[[Awaitable[Any]], Awaitable[Any]]] = []
"""For an integration that has to await something around each attempt of an async job."""


def on_boot(function: _H) -> _H:
    """Call this once in each worker, before its first job. It may be `async def`."""
    boot_hooks.append(function)
    return function


def on_shutdown(function: _H) -> _H:
    """Call this in each worker that exits in order, after its jobs have stopped. It may be `async def`."""
    shutdown_hooks.append(function)
    return function


def around_run(function: _H) -> _H:
    """Wrap each attempt in this: a generator that yields once, or a function that gives a context manager.

    If it takes a parameter, it is given the attempt's `context()`.
    """
    around_hooks.append(function)
    return function
