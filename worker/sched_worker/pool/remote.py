"""The `sched-worker` process holds a pool on another machine, and works for whichever supervisor leads."""

import logging
import os
from contextlib import ExitStack, closing
from importlib.metadata import entry_points
from time import monotonic

from sched_protocol.errors import Forbidden
from sched_protocol.pool.messages import AttemptsEnded, AttemptsReturned, JobsDefined, PoolEvent
from sched_protocol.pool.session import LEASE, CommandBatch, Report
from sched_protocol.remote.keys import Key
from sched_protocol.remote.leader_finder import LeaderFinder, LeaderInfo
from sched_protocol.remote.messages import CommandsMessage, ReportMessage
from sched_worker.config import ENTRY_POINT_GROUP, BootError, PoolConfig
from sched_worker.system.reactor import Reactor
from sched_worker.system.resources import allow_many_descriptors
from sched_worker.system.state_folder import PoolFolder

from .pool import Pool
from .signals import SignalHandler, hold_signals, log_boot_event

_LAST_REPORT_SECONDS = 12.0
"""How long a pool that has stopped waits to hand in its last results: enough for a failover."""
_QUIET_SECONDS = 1.0
"""Warnings that no supervisor answers are at least this far apart."""

log = logging.getLogger("sched")


class RemotePool:
    def __init__(self, config: PoolConfig, finder: LeaderFinder, folder: str, pool_id: str) -> None:
        self._reactor = Reactor()
        hold_signals(self._reactor)
        self._finder = finder
        self._leader: LeaderInfo | None = None
        self._owes_results = False
        self._quiet_since = monotonic()
        self._logged_error = ""
        self._refusal: str | None = None
        self._defining: Report | None = None
        """The report that names its jobs, until that is committed."""
        self._reactor.watch(finder.fileno(), self._receive)
        self._pool = Pool(config, self._reactor, folder, pool_id, code_id_of(config), self._on_event, LEASE)
        SignalHandler(self._reactor, self._pool.manager, config.grace, "its sched-worker")
        self._pool.start()

    def run(self) -> None:
        """Serve until stopped. Raises Forbidden and BootError."""
        manager = self._pool.manager
        while not (manager.stopping and manager.is_empty):
            self._step()
            if manager.failure and not manager.stopping:
                manager.stop()
        deadline = monotonic() + _LAST_REPORT_SECONDS
        while self._must_report() and monotonic() < deadline:
            self._step()
        if self._refusal:
            raise Forbidden(self._refusal)
        if manager.failure:
            raise BootError(f"The jobs could not be loaded: {manager.failure}")
        if self._owes_results:
            log.warning("No supervisor took the last results, so their runs may run again.")

    def close(self) -> None:
        self._pool.close()

    def _must_report(self) -> bool:
        return bool(self._owes_results or self._leader) and not (self._pool.is_settled or self._refusal)

    def _on_event(self, event: PoolEvent) -> None:
        self._owes_results |= isinstance(event, AttemptsEnded | AttemptsReturned)
        if isinstance(event, JobsDefined):
            log.info("The workers have booted: jobs %d.", len(event.jobs))
        log_boot_event(event)

    def _step(self) -> None:
        pool = self._pool
        finder = self._finder
        if not self._refusal and finder.redial():
            self._receive()
        while self._leader and pool.should_report:
            report = pool.report()
            if any(type(event) is JobsDefined for event in report.events):
                self._defining = report
            self._leader.connection.send(ReportMessage(report))
            self._receive()
        if not (self._leader or self._refusal):
            self._on_no_leader()
        self._reactor.wait(finder.timeout)

    def _receive(self) -> None:
        for message in self._finder.receive():
            if isinstance(message, CommandsMessage):
                self._on_commands(message.batch)
        if (lead := self._finder.leader) != self._leader:
            self._leader = lead
            self._quiet_since = monotonic()
            self._logged_error = ""
            if lead:
                log.info("Connected to %s.", lead.connection.address)
                self._pool.on_connected(lead.lease)

    def _on_commands(self, commands: CommandBatch) -> None:
        self._pool.receive(commands)
        self._owes_results &= not self._pool.is_settled
        report = self._defining
        if report and report.session == commands.session and report.number <= commands.committed:
            self._defining = None
            log.info("Ready: the supervisor knows this pool's jobs.")

    def _on_no_leader(self) -> None:
        last_error = self._finder.last_error
        if refusal := self._finder.take_refusal():
            self._refusal = refusal
            self._pool.manager.interrupt("its sched-worker was refused")
            self._pool.manager.stop()
        elif last_error != self._logged_error and monotonic() >= self._quiet_since + _QUIET_SECONDS:
            self._quiet_since = monotonic()
            self._logged_error = last_error
            log.warning("Waiting for a supervisor: %s.", last_error)


def code_id_of(config: PoolConfig) -> str:
    """Pools that are told to load the same code for the same queues are copies, wherever they run."""
    code = {os.path.basename(name).removesuffix(".py") for name in config.code.modules + config.code.crontabs}
    code |= {entry.dist.name for entry in entry_points(group=ENTRY_POINT_GROUP) if entry.dist}
    queues = {*(config.queues or ["*"]), *config.dedicated}
    return f"sched-worker {','.join(sorted(code))} for {','.join(sorted(queues))}"


def run_remote_pool(config: PoolConfig, addresses: tuple[str, ...], state: str) -> None:
    """Raises Forbidden, BootError and OSError."""
    key = Key.read(os.environ.get("SCHED_KEY", ""))
    os.environ["SCHED_ADDRESS"] = ",".join(addresses)  # for the jobs that enqueue
    allow_many_descriptors()
    with ExitStack() as resources:
        folder = resources.enter_context(closing(PoolFolder(state)))
        log.info("Pool folder: %s", folder.path)
        finder = resources.enter_context(closing(LeaderFinder(addresses, key, as_pool=True)))
        resources.enter_context(closing(RemotePool(config, finder, folder.path, folder.pool_id))).run()
