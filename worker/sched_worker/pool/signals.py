"""How the process that holds a crew is stopped and reloaded."""

import logging
import signal
from collections.abc import Callable

from sched_protocol.durations import spell
from sched_protocol.pool import messages
from sched_worker.system.reactor import Loop

from .workers.manager import Crew

log = logging.getLogger("sched")


class Controls:
    """SIGTERM or SIGINT drains the crew, a second one kills it, and SIGHUP reloads it."""

    def __init__(
        self, loop: Loop, grace: float, who: str, on_stop: Callable[[], None] = lambda: None
    ) -> None:
        """Made before the crew, so that no signal finds the process unprepared. `who` names the process."""
        self._loop, self._grace, self._who, self._on_stop = loop, grace, who, on_stop
        self.crew: Crew
        loop.on_signal(signal.SIGTERM, self._on_stop_signal)
        loop.on_signal(signal.SIGINT, self._on_stop_signal)
        loop.on_signal(signal.SIGHUP, self.reload)

    def reload(self) -> None:
        log.info("Reloading.")
        self.crew.reload()

    def stop(self) -> None:
        crew, grace = self.crew, self._grace
        if crew.stopping:
            return
        waiting = f" Running jobs have {spell(grace)}; a second signal ends them." if crew.is_busy else ""
        log.info("Stopping.%s", waiting)
        self._on_stop()
        crew.stop()
        self._loop.after(grace, lambda: crew.interrupt(f"{self._who} was stopped, and its grace ran out"))

    def _on_stop_signal(self) -> None:
        if self.crew.stopping:
            log.warning("Ending the running jobs now. They will run again.")
            self.crew.kill(f"{self._who} was stopped")
        self.stop()


def tell_of_boot(fact: messages.Fact) -> None:
    """Log what became of a reload, or of a replacement's boot."""
    match fact:
        case messages.Reloaded(error=None):
            log.info("Reloaded. The old workers exit when their runs end.")
        case messages.Reloaded():
            log.error("The reload failed, and the old code goes on: %s", fact.error)
        case messages.BootTrouble(error=None):
            log.info("Workers boot again.")
        case messages.BootTrouble():
            log.error("A worker cannot boot: %s", fact.error)
