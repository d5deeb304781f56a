"""A supervisor's configuration has one field for each option of `sched-supervisor`."""

from typing import Literal

from msgspec import Struct

from sched_protocol.limits import HISTORY_BYTES
from sched_protocol.locations import DEFAULT_STATE
from sched_protocol.pool.session import LEASE
from sched_supervisor.core.retention import KEEP_FOR, KEEP_RUNS
from sched_worker.config import PoolConfig


class Config(Struct, frozen=True):
    pool: PoolConfig = PoolConfig()
    state: str = DEFAULT_STATE
    store: str | None = None
    """This is a URL. Without one, the store is SQLite, in the state folder."""
    paused: bool = False
    keep_runs: int = KEEP_RUNS
    keep_for: float = KEEP_FOR
    keep_bytes: int = HISTORY_BYTES
    socket_group: str | None = None
    listen: str | None = None
    lease: float = LEASE
    web: tuple[str, int] | None = None
    notify: tuple[str, ...] = ()
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
