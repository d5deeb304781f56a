"""The `sched-worker` process: a pool on another machine, which works for whichever supervisor leads."""

import logging
import os
from contextlib import ExitStack, closing
from importlib.metadata import entry_points
from time import monotonic

from sched_protocol.errors import Forbidden
from sched_protocol.pool.messages import Defined, Ended, Fact, Returned
from sched_protocol.pool.session import LEASE, Orders, Report
from sched_protocol.remote.keys import Key
from sched_protocol.remote.leader_finder import Lead, Trunk
from sched_protocol.remote.messages import Ordering, Reporting
from sched_worker.config import BootError, PoolConfig
from sched_worker.discovery.sources import ENTRY_POINT_GROUP
from sched_worker.system.reactor import Loop
from sched_worker.system.state_folder import PoolFolder, allow_many_descriptors

from .pool import Pool
from .signals import Controls, tell_of_boot

_FAREWELL_SECONDS = 12.0
"""How long a pool that has stopped waits to hand in its last results: enough for a failover."""
_QUIET_SECONDS = 1.0

log = logging.getLogger("sched")


class Outpost:
    def __init__(self, config: PoolConfig, trunk: Trunk, folder: str, home: str) -> None:
        self._loop, self._trunk = Loop(), trunk
        self._lead: Lead | None = None
        self._owes_results = False
        self._quiet_since, self._told_trouble = monotonic(), ""
        self._refusal: str | None = None
        self._defining: Report | None = None
        """The report that names its jobs, until that is committed."""
        self._loop.watch(trunk.fileno(), self._listen)
        controls = Controls(self._loop, config.grace, "its sched-worker")
        self._pool = Pool(config, self._loop, folder, home, source_of(config), LEASE)
        self._pool.witness, controls.crew = self._witness, self._pool.crew

    def run(self) -> None:
        """Until it has been stopped. Raises Forbidden and BootError."""
        crew = self._pool.crew
        while not (crew.stopping and crew.is_empty):
            self._step()
            if crew.failure and not crew.stopping:
                crew.stop()
        deadline = monotonic() + _FAREWELL_SECONDS
        while self._owes_news() and monotonic() < deadline:
            self._step()
        if self._refusal:
            raise Forbidden(self._refusal)
        if crew.failure:
            raise BootError(f"The jobs could not be loaded: {crew.failure}")
        if self._owes_results:
            log.warning("No supervisor took the last results, so their runs may run again.")

    def close(self) -> None:
        self._pool.close()

    def _owes_news(self) -> bool:
        return bool(self._owes_results or self._lead) and not (self._pool.is_settled or self._refusal)

    def _witness(self, fact: Fact) -> None:
        self._owes_results |= isinstance(fact, Ended | Returned)
        if isinstance(fact, Defined):
            log.info("The workers have booted: jobs %d.", len(fact.jobs))
        tell_of_boot(fact)

    def _step(self) -> None:
        pool, trunk = self._pool, self._trunk
        if not self._refusal and trunk.redial():
            self._listen()
        # One report at a time lets facts gather while the last is being committed.
        while self._lead and (pool.beat_is_due or (pool.has_news and not pool.awaits_answer)):
            report = pool.report()
            if any(type(fact) is Defined for fact in report.facts):
                self._defining = report
            self._lead.line.send(Reporting(report))
            self._listen()
        if not (self._lead or self._refusal):
            self._bear_absence()
        self._loop.wait(trunk.patience)

    def _listen(self) -> None:
        for message in self._trunk.attend():
            if isinstance(message, Ordering):
                self._obey(message.orders)
        if (lead := self._trunk.lead) != self._lead:
            self._lead, self._quiet_since, self._told_trouble = lead, monotonic(), ""
            if lead and self._pool.lease:
                log.info("Connected to %s.", lead.line.address)
                self._pool.lease.length, self._pool.beat_is_due = lead.lease, True

    def _obey(self, orders: Orders) -> None:
        self._pool.receive(orders)
        self._owes_results &= not self._pool.is_settled
        report = self._defining
        if report and report.session == orders.session and report.number <= orders.committed:
            self._defining = None
            log.info("Ready: the supervisor knows this pool's jobs.")

    def _bear_absence(self) -> None:
        trouble = self._trunk.trouble
        if refusal := self._trunk.take_refusal():
            self._refusal = refusal
            self._pool.crew.interrupt("its sched-worker was refused")
            self._pool.crew.stop()
        elif trouble != self._told_trouble and monotonic() >= self._quiet_since + _QUIET_SECONDS:
            self._quiet_since, self._told_trouble = monotonic(), trouble
            log.warning("Waiting for a supervisor: %s.", trouble)


def source_of(config: PoolConfig) -> str:
    """Pools that are told to load the same code for the same queues are copies, wherever they run."""
    code = {os.path.basename(name).removesuffix(".py") for name in config.code.modules + config.code.crontabs}
    code |= {entry.dist.name for entry in entry_points(group=ENTRY_POINT_GROUP) if entry.dist}
    queues = {*(config.queues or ["*"]), *config.dedicated}
    return f"sched-worker {','.join(sorted(code))} for {','.join(sorted(queues))}"


def work(config: PoolConfig, addresses: tuple[str, ...], state: str) -> None:
    """Raises Forbidden, BootError and OSError."""
    key = Key.read(os.environ.get("SCHED_KEY", ""))
    os.environ["SCHED_ADDRESS"] = ",".join(addresses)  # for the jobs that enqueue
    allow_many_descriptors()
    with ExitStack() as resources:
        folder = resources.enter_context(closing(PoolFolder(state)))
        log.info("Pool folder: %s", folder.path)
        trunk = resources.enter_context(closing(Trunk(addresses, key, as_pool=True)))
        resources.enter_context(closing(Outpost(config, trunk, folder.path, folder.home))).run()
