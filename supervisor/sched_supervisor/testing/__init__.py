"""The `sched` fixture tests jobs with the real engine, in the test's process and on a virtual clock."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .real import real_supervisor
    from .sandbox import current_sched
    from .sched import Sched

__all__ = ["Sched", "current_sched", "real_supervisor"]

_MODULES = {"Sched": ".sched", "current_sched": ".sandbox", "real_supervisor": ".real"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # pytest imports this package in every session, and most never use the fixture.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)
