"""The supervisor process: starts its parts, turns the loop, and stops in order."""

import grp
import logging
import os
import resource
import signal
from contextlib import ExitStack, closing

from sched_protocol.durations import spell
from sched_protocol.errors import TryAgain
from sched_protocol.link import Orders
from sched_protocol.places import GROUP_SOCKET, OWNER_SOCKET
from sched_protocol.wire import Reply
from sched_worker.log import start_log
from sched_worker.loop import Loop
from sched_worker.pool import Pool

from ..engine import Ask
from ..store import NotLeader, Store, StoreError, open_store
from .companions import CannotStart, companions_of
from .config import Config
from .door import Door
from .leader import Leader
from .state import StateFolder
from .systemd import Systemd

_STANDBY_SECONDS = 0.25
_DESCRIPTORS = 10_240

log = logging.getLogger("sched")


def serve(config: Config) -> int:
    """Returns the exit code."""
    start_log(config.log_format, config.log_level)
    try:
        with ExitStack() as resources:
            Supervisor(config, resources).run()
    except (CannotStart, StoreError, OSError) as error:
        log.error("%s", error)
        return 1
    log.info("Stopped.")
    return 0


class Supervisor:
    def __init__(self, config: Config, resources: ExitStack) -> None:
        self._config, self._is_ready = config, False
        self._standby_reason: str | None = None
        group = _group_id(config.socket_group)
        state = StateFolder(config.state, group)
        resources.callback(state.release)
        os.environ["SCHED_STATE"] = self._folder = state.path
        _allow_many_descriptors()
        log.info("State folder: %s", state.path)
        store = self._open_store()
        companions = list(companions_of(config))

        self._loop = loop = Loop()
        self._systemd = Systemd(loop)
        loop.on_signal(signal.SIGTERM, self._on_stop_signal)
        loop.on_signal(signal.SIGINT, self._on_stop_signal)
        loop.on_signal(signal.SIGHUP, self._on_reload_signal)
        home = "local" if store and not store.shared else state.home()
        self._pool = resources.enter_context(
            closing(Pool(config.pool, loop, state.workers, home, "supervisor"))
        )
        resources.enter_context(closing(Door(loop, state.path, OWNER_SOCKET, None, self._submit)))
        if group is not None:
            resources.enter_context(closing(Door(loop, state.path, GROUP_SOCKET, group, self._submit)))
        for companion in companions:
            companion.start(loop)
            resources.callback(companion.stop)
        self._leader: Leader | None = None
        resources.callback(self._resign)
        self._lead(store)

    def run(self) -> None:
        while not self._is_finished():
            self._loop.wait(self._leader.patience if self._leader else _STANDBY_SECONDS)
            if self._leader:
                self._step(self._leader)
            if self._pool.failure and not self._pool.stopping:
                self._pool.stop()
        if self._pool.failure:
            raise CannotStart(f"The jobs could not be loaded: {self._pool.failure}")

    def _step(self, leader: Leader) -> None:
        try:
            leader.step()
        except NotLeader as error:
            log.warning("%s", error)
            self._resign()
            self._pool.interrupt("its supervisor lost the lead")
            self._lead(None)
            return
        if leader.engine.stopping:
            self._stop()
        elif not self._is_ready and leader.engine.pools.booted_at is not None:
            self._is_ready = True
            status = leader.engine.status()
            paused = " Everything is paused until `sched resume`." if status.paused else ""
            log.info("Ready: pid %d, workers %d, jobs %d.%s", status.pid, status.workers, status.jobs, paused)
            self._systemd.tell("READY=1")

    def _is_finished(self) -> bool:
        if not (self._pool.stopping and self._pool.is_empty):
            return False
        return self._pool.is_settled or not self._leader or self._leader.engine.trouble is not None

    def _submit(self, ask: Ask) -> None:
        if self._leader:
            self._leader.submit(ask)
        else:
            ask.asker.reply(Reply.refusing(ask.token, TryAgain("this supervisor is standing by")))

    def _send(self, pool: str, orders: Orders) -> None:
        raise AssertionError(f"there is no link to pool {pool}")

    def _open_store(self) -> Store | None:
        try:
            store = open_store(self._config.store, self._folder)
        except StoreError as error:
            if not (isinstance(error, NotLeader) or error.passing):
                raise
            if str(error) != self._standby_reason:
                log.info("Standing by. %s", error)
            self._standby_reason = str(error)
            return None
        self._standby_reason = None
        log.info("Store: %s%s", store.label, " (new)" if store.is_new else "")
        return store

    def _lead(self, store: Store | None) -> None:
        if store:
            self._leader = Leader(store, self._config, self._loop, self._pool, self._send)
        else:
            self._systemd.tell("READY=1")
            self._loop.after(_STANDBY_SECONDS, self._try_to_lead)

    def _try_to_lead(self) -> None:
        if not self._pool.stopping:
            self._lead(self._open_store())

    def _resign(self) -> None:
        if self._leader:
            self._leader.close()
            self._leader = None

    def _on_reload_signal(self) -> None:
        log.info("Reloading.")
        self._pool.reload()

    def _on_stop_signal(self) -> None:
        if self._pool.stopping:
            log.warning("Ending the running jobs now. They will run again at the next start.")
            self._pool.kill("the supervisor was stopped")
        self._stop()

    def _stop(self) -> None:
        if self._pool.stopping:
            return
        grace = self._config.pool.grace
        waiting = (
            f" Running jobs have {spell(grace)}; a second signal ends them." if self._pool.is_busy else ""
        )
        log.info("Stopping.%s", waiting)
        self._systemd.tell("STOPPING=1")
        if self._leader:
            self._leader.engine.stopping = True
        self._pool.stop()
        self._loop.after(
            grace, lambda: self._pool.interrupt("the supervisor was stopped, and its grace ran out")
        )


def _group_id(name: str | None) -> int | None:
    try:
        return None if name is None else int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid
    except KeyError:
        raise CannotStart(f"--socket-group: there is no group named {name}") from None


def _allow_many_descriptors() -> None:
    """Each worker takes seven, and each waiting client one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(hard, _DESCRIPTORS) if hard >= 0 else _DESCRIPTORS, hard)
        )
