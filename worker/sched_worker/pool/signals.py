"""Signals stop and reload the workers of a supervisor or a `sched-worker`."""

import logging
import signal
from collections.abc import Callable

from sched_protocol.durations import format_duration
from sched_protocol.pool import messages
from sched_worker.system.reactor import Reactor

from .workers.manager import WorkerManager

log = logging.getLogger("sched")


def hold_signals(reactor: Reactor) -> None:
    """Keep the signals in the reactor until a SignalHandler is made, which must be before the next `wait`."""
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        reactor.on_signal(number, lambda: None)


class SignalHandler:
    """This handles signals: SIGTERM or SIGINT drains the workers, a second kills them, SIGHUP reloads."""

    def __init__(
        self,
        reactor: Reactor,
        manager: WorkerManager,
        grace: float,
        who: str,
        on_stop: Callable[[], None] = lambda: None,
    ) -> None:
        """`who` names the process."""
        self._reactor = reactor
        self._grace = grace
        self._who = who
        self._on_stop = on_stop
        self._manager = manager
        reactor.on_signal(signal.SIGTERM, self._on_stop_signal)
        reactor.on_signal(signal.SIGINT, self._on_stop_signal)
        reactor.on_signal(signal.SIGHUP, self.reload)

    def reload(self) -> None:
        log.info("Reloading.")
        self._manager.reload()

    def stop(self) -> None:
        if self._manager.stopping:
            return
        notice = f" Running jobs have {format_duration(self._grace)}; a second signal ends them."
        log.info("Stopping.%s", notice if self._manager.is_busy else "")
        self._on_stop()
        self._manager.stop()
        because = f"{self._who} was stopped, and its grace ran out"
        self._reactor.after(self._grace, lambda: self._manager.interrupt(because))

    def stop_now(self) -> None:
        self.stop()
        log.warning("Ending the running jobs now. They will run again.")
        self._manager.kill(f"{self._who} was stopped")

    def _on_stop_signal(self) -> None:
        if self._manager.stopping:
            self.stop_now()
        else:
            self.stop()


def log_boot_event(event: messages.PoolEvent) -> None:
    """Log what became of a reload, or of a replacement's boot."""
    match event:
        case messages.Reloaded(error=None):
            log.info("Reloaded. The old workers exit when their runs end.")
        case messages.Reloaded():
            log.error("The reload failed, and the old code goes on: %s", event.error)
        case messages.BootStatus(error=None):
            log.info("Workers boot again.")
        case messages.BootStatus():
            log.error("A worker cannot boot: %s", event.error)
