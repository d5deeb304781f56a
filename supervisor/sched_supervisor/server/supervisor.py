"""The supervisor process: starts its parts, turns the loop as leader or standby, and stops in order."""

import grp
import logging
import os
from contextlib import ExitStack, closing
from time import monotonic
from typing import TYPE_CHECKING, NoReturn

from sched_protocol.locations import GROUP_SOCKET, OWNER_SOCKET
from sched_protocol.pool.messages import PoolEvent
from sched_protocol.pool.session import CommandBatch, Report
from sched_protocol.requests import SetPaused
from sched_protocol.wire import new_request_id
from sched_supervisor.engine import IncomingRequest
from sched_supervisor.store import NotLeader, Store, StoreError
from sched_supervisor.store.location import postgres_url
from sched_worker.pool.pool import Pool
from sched_worker.pool.signals import SignalHandler, log_boot_event
from sched_worker.system.log import start_log
from sched_worker.system.pid_lock import LockError
from sched_worker.system.reactor import Reactor
from sched_worker.system.resources import allow_many_descriptors
from sched_worker.system.state_folder import StateFolder

from .blocking import BlockingCalls
from .config import Config
from .leading.leader import Leader
from .listeners.buffers import Buffers
from .listeners.connections import Connections
from .listeners.services import ListenerServices
from .listeners.unix import UnixListener
from .sidecars import CannotStart, alerts_of, dashboard_of
from .standby import Standby
from .systemd import Systemd

if TYPE_CHECKING:
    from .remote_access import RemoteAccess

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
        self._config = config
        self._is_ready = False
        self._will_pause = config.paused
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
        dashboard = dashboard_of(config)
        self._alerts = alerts_of(config)

        self._reactor = reactor = Reactor()
        self._blocking = BlockingCalls(reactor, self._while_blocked)
        self._services = ListenerServices(reactor, connections, Buffers(), self._submit, self._withdraw)
        self._systemd = Systemd(reactor, self._blocking)
        pool_id, lease = (
            (state.pool_id(), config.lease) if postgres_url(config.store or "") else ("local", None)
        )
        self._remote: RemoteAccess | None = None
        if config.listen:
            self._remote = resources.enter_context(closing(self._listen(config.listen, pool_id)))
        self._pool = Pool(
            config.pool, reactor, state.workers, pool_id, "supervisor", self._on_pool_event, lease
        )
        resources.callback(self._pool.close)
        self._manager = self._pool.manager
        self._signals = SignalHandler(
            reactor, self._manager, config.pool.grace, "the supervisor", self._on_stop
        )
        self._pool.start()
        sockets = {OWNER_SOCKET: None} if group is None else {OWNER_SOCKET: None, GROUP_SOCKET: group}
        self._listeners = [
            resources.enter_context(closing(UnixListener(self._services, state.path, name, admitted)))
            for name, admitted in sockets.items()
        ]
        if dashboard:
            dashboard.start(reactor)
            resources.callback(dashboard.stop)
        resources.callback(self._resign)
        self._lead(store)

    def run(self) -> None:
        while not self._is_finished():
            if self._leader:
                self._leader.wait()
                self._step(self._leader)
            else:
                self._reactor.wait(self._next_try - monotonic())
                self._try_to_lead()
            self._stop_if_boot_failed()
        self._warn_of_unrecorded_runs()
        if self._manager.failure:
            raise CannotStart(f"The jobs could not be loaded: {self._manager.failure}")

    def _while_blocked(self) -> None:
        """On the background thread, while the main one waits for the store."""
        self._stop_if_boot_failed()
        if self._leader:
            self._leader.notice_outage()
        if self._manager.stopping and self._manager.is_empty and self._blocking.seconds >= _LAST_CALL_SECONDS:
            self._exit_without_store()

    def _exit_without_store(self) -> NoReturn:
        """The main thread cannot be interrupted. As after a kill, the next start reads the journals."""
        for listener in self._listeners:
            listener.close()
        if self._remote:
            self._remote.listener.close()  # the answer to a remote stop may be on its way
        if self._manager.failure:
            log.error("The jobs could not be loaded: %s", self._manager.failure)
        self._warn_of_unrecorded_runs()
        log.warning("Stopped. %s", self._blocking.silence or "The store was slow to answer.")
        logging.shutdown()
        os._exit(1 if self._manager.failure else 0)

    def _warn_of_unrecorded_runs(self) -> None:
        if self._pool.has_uncommitted_outcomes:
            log.warning("The store did not take the last outcomes, so async and threaded runs may run again.")

    def _stop_if_boot_failed(self) -> None:
        if self._manager.failure and not self._manager.stopping:
            self._manager.stop()

    def _step(self, leader: Leader) -> None:
        try:
            leader.step()
        except NotLeader as error:
            self._manager.interrupt("its supervisor lost the lead")
            log.warning("%s", error)
            for listener in self._listeners:  # the engine takes their requests with it
                listener.hang_up()
            self._standby.note_error(error)
            self._resign()
            self._stand_by()
            return
        if self._remote:
            self._remote.follow(leader.engine)
        if leader.engine.stopping:
            self._signals.stop()
        elif not self._is_ready and leader.engine.pools.booted_at is not None:
            self._is_ready = True
            status = leader.engine.status()
            paused = " Everything is paused until `sched resume`." if status.paused else ""
            log.info("Ready: pid %d, workers %d, jobs %d.%s", status.pid, status.workers, status.jobs, paused)
            self._systemd.tell("READY=1")

    def _is_finished(self) -> bool:
        if not (self._manager.stopping and self._manager.is_empty):
            return False
        return self._pool.is_settled or not self._leader or self._leader.engine.store_error is not None

    def _listen(self, address: str, pool_id: str) -> "RemoteAccess":
        from .listeners.tcp import TcpListener
        from .remote_access import RemoteAccess

        return RemoteAccess(TcpListener(self._services, address, pool_id), self._config, self._blocking)

    def _submit(self, incoming: IncomingRequest | Report) -> None:
        if self._leader:
            self._leader.submit(incoming)
        elif isinstance(incoming, IncomingRequest):
            self._standby.serve(incoming, self._signals, self._manager, self._blocking.silence)

    def _withdraw(self, incoming: IncomingRequest) -> None:
        incoming.is_abandoned = True
        if self._leader:
            self._leader.withdraw(incoming)

    def _send(self, pool: str, commands: CommandBatch) -> None:
        assert self._remote
        self._remote.listener.send(pool, commands)

    def _lead(self, store: Store | None) -> None:
        if store:
            try:
                self._leader = Leader(
                    store,
                    self._config,
                    self._services,
                    self._blocking,
                    self._pool,
                    self._send,
                    self._signals.stop,
                )
            except StoreError as error:
                with self._blocking:
                    store.close()
                self._standby.note_error(error)
        if not self._leader:
            self._stand_by()
            return
        self._leader.engine.stopping = self._manager.stopping  # a stop may have come during the takeover
        if self._will_pause:
            self._will_pause = False
            self._leader.submit(IncomingRequest(None, new_request_id(), SetPaused(True)))
        if self._remote:
            self._remote.begin_term(self._leader.engine)
        if self._alerts:
            self._alerts.start(self._reactor)

    def _stand_by(self) -> None:
        if self._will_pause and self._standby.sees_leader:
            self._will_pause = False  # or a failover, weeks from now, would stop everything
            log.warning("--paused has no effect, as another supervisor leads. Use `sched pause`.")
        if self._remote:
            self._remote.stand_by(self._standby)
        self._systemd.tell("READY=1")
        self._next_try = monotonic() + _STANDBY_SECONDS

    def _on_pool_event(self, event: PoolEvent) -> None:
        if self._leader is None or self._leader.engine.store_error:  # otherwise the run logger tells of it
            log_boot_event(event)
        self._standby.on_pool_event(event)

    def _try_to_lead(self) -> None:
        if self._manager.stopping:
            self._next_try = monotonic() + _STANDBY_SECONDS
        elif monotonic() >= self._next_try:
            with self._blocking:
                store = self._standby.try_to_lead()
            self._lead(store)

    def _resign(self) -> None:
        if self._alerts:
            self._alerts.stop()
        if leader := self._leader:
            self._leader = None
            self._is_ready = False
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
