"""Sets up the `sched-worker` process."""

import logging
import os
from contextlib import ExitStack, closing

from sched_protocol.remote.keys import Key
from sched_protocol.remote.leader_finder import Trunk
from sched_worker.config import PoolConfig
from sched_worker.pool.remote import Outpost
from sched_worker.system.state_folder import PoolFolder, allow_many_descriptors

log = logging.getLogger("sched")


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
