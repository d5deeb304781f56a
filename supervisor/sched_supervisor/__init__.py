"""This package holds the supervisor, and the two ways to have it in a program of your own.

`Supervisor` runs it in a child process. `Scheduler` is the same engine inside your process.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["CannotStart", "Scheduler", "Supervisor"]

if TYPE_CHECKING:
    from .cli.hosted.supervisor import Supervisor
    from .embedded.scheduler import Scheduler
    from .server.startup import CannotStart
else:
    _MODULES = {
        "CannotStart": ".server.startup",
        "Scheduler": ".embedded.scheduler",
        "Supervisor": ".cli.hosted.supervisor",
    }

    def __getattr__(name: str) -> type:
        # Every command and the pytest plugin import this package, and most have no use for these.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)
