"""The `sched` fixture tests jobs with the real engine, in the test's process and on a virtual clock."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .sched import Sched

__all__ = ["Sched"]


def __getattr__(name: str) -> "type[Sched]":
    # pytest imports this package in every session, and most never use the fixture.
    if name != "Sched":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .sched import Sched

    return Sched
