"""The supervisor process: starts its parts, turns the loop as leader or standby, and stops in order."""

import grp
import logging
import os
from contextlib import ExitStack, closing
from time import monotonic
from typing import TYPE_CHECKING, NoReturn

from sched_protocol.locations import GROUP_SOCKET, OWNER_SOCKET
from sched_protocol.pool.messages import Fact
from sched_protocol.pool.session import Orders, Report
from sched_protocol.requests import SetPaused
from sched_protocol.wire import new_token
from sched_supervisor.engine import Ask
from sched_supervisor.store import NotLeader, Store, StoreError
from sched_supervisor.store.location import postgres_url
from sched_worker.pool.pool import Pool
from sched_worker.pool.signals import Controls, tell_of_boot
from sched_worker.system.log import start_log
from sched_worker.system.pid_lock import LockError
from sched_worker.system.reactor import Loop
from sched_worker.system.state_folder import StateFolder, allow_many_descriptors

from .blocking import BlockingCalls
from .config import Config
from .leading.leader import Leader
from .listeners.buffers import Buffers
from .listeners.connections import Connections
from .listeners.context import Reception
from .listeners.unix import Door
from .sidecars import CannotStart, alerts_of, dashboard_of
from .standby import Standby
from .systemd import Systemd

if TYPE_CHECKING:
    from .tcp_access import Listening

_STANDBY_SECONDS = 0.25
_LAST_CALL_SECONDS = 5.0
"""How long a call to the store may hold up the exit."""

log = logging.getLogger("sched")


def serve(config: Config) -> int:
    """Returns the exit code."""
    start_log(config.log_format, config.log_level)
    try:
        with ExitStack() as resources:
            Supervisor(config, resources).run()
    except (CannotStart, LockError, StoreError, OSError) as error:
        log.error("%s", error)
        return 1
    log.info("Stopped.")
    return 0


class Supervisor:
    def __init__(self, config: Config, resources: ExitStack) -> None:
        self._config, self._is_ready, self._will_pause = config, False, config.paused
        self._leader: Leader | None = None
        self._next_try = 0.0
        group = _group_id(config.socket_group)
        state = StateFolder(config.state, group)
        resources.callback(state.release)
        os.environ["SCHED_STATE"] = state.path
        connections = Connections(allow_many_descriptors(), config.pool)
        log.info("State folder: %s", state.path)
        self._standby = Standby(config.store, state.path)
        store = self._standby.try_to_lead()
        dashboard, self._alerts = dashboard_of(config), alerts_of(config)

        self._loop = loop = Loop()
        self._blocking = BlockingCalls(loop, self._while_blocked)
        self._reception = Reception(loop, connections, Buffers(), self._submit, self._withdraw)
        self._systemd = Systemd(loop, self._blocking)
        self._controls = Controls(loop, config.pool.grace, "the supervisor", self._on_stop)
        home, lease = (state.home(), config.lease) if postgres_url(config.store or "") else ("local", None)
        self._listening: Listening | None = None
        if config.listen:
            self._listening = resources.enter_context(closing(self._listen(config.listen, home)))
        self._pool = Pool(config.pool, loop, state.workers, home, "supervisor", lease)
        self._pool.witness = self._witness
        resources.callback(self._pool.close)
        self._crew = self._controls.crew = self._pool.crew
        sockets = {OWNER_SOCKET: None} if group is None else {OWNER_SOCKET: None, GROUP_SOCKET: group}
        self._doors = [
            resources.enter_context(closing(Door(self._reception, state.path, name, admitted)))
            for name, admitted in sockets.items()
        ]
        if dashboard:
            dashboard.start(loop)
            resources.callback(dashboard.stop)
        resources.callback(self._resign)
        self._lead(store)

    def run(self) -> None:
        while not self._is_finished():
            if self._leader:
                self._leader.wait()
                self._step(self._leader)
            else:
                self._loop.wait(self._next_try - monotonic())
                self._try_to_lead()
            self._stop_if_boot_failed()
        self._warn_of_unrecorded_runs()
        if self._crew.failure:
            raise CannotStart(f"The jobs could not be loaded: {self._crew.failure}")

    def _while_blocked(self) -> None:
        """On the background thread, while the main one waits for the store."""
        self._stop_if_boot_failed()
        if self._leader:
            self._leader.notice_outage()
        if self._crew.stopping and self._crew.is_empty and self._blocking.seconds >= _LAST_CALL_SECONDS:
            self._exit_without_store()

    def _exit_without_store(self) -> NoReturn:
        """The main thread cannot be interrupted. As after a kill, the next start reads the journals."""
        for door in self._doors:
            door.close()
        if self._listening:
            self._listening.gateway.close()  # the answer to a remote stop may be on its way
        if self._crew.failure:
            log.error("The jobs could not be loaded: %s", self._crew.failure)
        self._warn_of_unrecorded_runs()
        log.warning("Stopped. %s", self._blocking.silence or "The store was slow to answer.")
        logging.shutdown()
        os._exit(1 if self._crew.failure else 0)

    def _warn_of_unrecorded_runs(self) -> None:
        if self._pool.has_uncommitted_outcomes:
            log.warning("The store did not take the last outcomes, so async and threaded runs may run again.")

    def _stop_if_boot_failed(self) -> None:
        if self._crew.failure and not self._crew.stopping:
            self._crew.stop()

    def _step(self, leader: Leader) -> None:
        try:
            leader.step()
        except NotLeader as error:
            self._crew.interrupt("its supervisor lost the lead")
            log.warning("%s", error)
            for door in self._doors:  # the engine takes their requests with it
                door.hang_up()
            self._standby.bear(error)
            self._resign()
            self._stand_by()
            return
        if self._listening:
            self._listening.follow(leader.engine)
        if leader.engine.stopping:
            self._controls.stop()
        elif not self._is_ready and leader.engine.pools.booted_at is not None:
            self._is_ready = True
            status = leader.engine.status()
            paused = " Everything is paused until `sched resume`." if status.paused else ""
            log.info("Ready: pid %d, workers %d, jobs %d.%s", status.pid, status.workers, status.jobs, paused)
            self._systemd.tell("READY=1")

    def _is_finished(self) -> bool:
        if not (self._crew.stopping and self._crew.is_empty):
            return False
        return self._pool.is_settled or not self._leader or self._leader.engine.trouble is not None

    def _listen(self, address: str, home: str) -> "Listening":
        from .listeners.tcp import Gateway
        from .tcp_access import Listening

        return Listening(Gateway(self._reception, address, home), self._config, self._blocking)

    def _submit(self, event: Ask | Report) -> None:
        if self._leader:
            self._leader.submit(event)
        elif isinstance(event, Ask):
            self._standby.serve(event, self._controls, self._blocking.silence)

    def _withdraw(self, ask: Ask) -> None:
        ask.is_abandoned = True
        if self._leader:
            self._leader.withdraw(ask)

    def _send(self, pool: str, orders: Orders) -> None:
        assert self._listening
        self._listening.gateway.send(pool, orders)

    def _lead(self, store: Store | None) -> None:
        if store:
            try:
                self._leader = Leader(
                    store,
                    self._config,
                    self._reception,
                    self._blocking,
                    self._pool,
                    self._send,
                    self._controls.stop,
                )
            except StoreError as error:
                with self._blocking:
                    store.close()
                self._standby.bear(error)
        if not self._leader:
            self._stand_by()
            return
        self._leader.engine.stopping = self._crew.stopping  # a stop may have come during the takeover
        if self._will_pause:
            self._will_pause = False
            self._leader.submit(Ask(None, new_token(), SetPaused(True)))
        if self._listening:
            self._listening.begin_term(self._leader.engine)
        if self._alerts:
            self._alerts.start(self._loop)

    def _stand_by(self) -> None:
        if self._will_pause and self._standby.sees_leader:
            self._will_pause = False  # or a failover, weeks from now, would stop everything
            log.warning("--paused has no effect, as another supervisor leads. Use `sched pause`.")
        if self._listening:
            self._listening.stand_by(self._standby)
        self._systemd.tell("READY=1")
        self._next_try = monotonic() + _STANDBY_SECONDS

    def _witness(self, fact: Fact) -> None:
        if self._leader is None or self._leader.engine.trouble:  # otherwise the narrator tells of it
            tell_of_boot(fact)
        self._standby.witness(fact)

    def _try_to_lead(self) -> None:
        if self._crew.stopping:
            self._next_try = monotonic() + _STANDBY_SECONDS
        elif monotonic() >= self._next_try:
            with self._blocking:
                store = self._standby.try_to_lead()
            self._lead(store)

    def _resign(self) -> None:
        if self._alerts:
            self._alerts.stop()
        if leader := self._leader:
            self._leader, self._is_ready = None, False
            leader.close()

    def _on_stop(self) -> None:
        self._systemd.tell("STOPPING=1")
        if self._leader:
            self._leader.engine.stopping = True


def _group_id(name: str | None) -> int | None:
    try:
        return None if name is None else int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid
    except KeyError:
        raise CannotStart(f"--socket-group: there is no group named {name}") from None
