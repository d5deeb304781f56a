"""This package holds the supervisor, and `Scheduler`, which is the same engine inside your own process."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .embedded.scheduler import Scheduler

__all__ = ["Scheduler"]


def __getattr__(name: str) -> "type[Scheduler]":
    # Every command and the pytest plugin import this package, and most have no use for the engine.
    if name != "Scheduler":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .embedded.scheduler import Scheduler

    return Scheduler
