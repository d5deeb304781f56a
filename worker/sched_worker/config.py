"""These settings say which code a pool's workers load, how many there are, and what they serve."""

from msgspec import Struct

from sched_protocol.errors import SchedError

ENTRY_POINT_GROUP = "sched.jobs"
DEFAULT_GRACE = 30.0
CRONTAB_QUEUE = "crontab"
"""This queue has a worker of its own, so that no job can hold up a crontab's line."""


class BootError(SchedError):
    """The user's code cannot be started. The message has the cause."""


class Code(Struct, frozen=True):
    """Code names the sources of jobs, beside the entry points."""

    modules: tuple[str, ...] = ()
    """Module names, and paths that end in .py."""
    setup: str | None = None
    """MODULE:FUNCTION, called before job modules are imported."""
    crontabs: tuple[str, ...] = ()
    crontab_copies: dict[str, bytes] = {}
    """The text of each path at the last start or reload, compressed to fit in a worker's environment."""


class PoolConfig(Struct, frozen=True):
    code: Code = Code()
    workers: int = 1
    queues: tuple[str, ...] | None = None
    """What those workers serve. None: every queue that has no workers of its own."""
    dedicated: dict[str, int] = {}
    """More workers, each for one queue."""
    threads: int = 1
    async_limit: int = 100
    max_runs: int | None = None
    max_memory: int | None = None
    grace: float = DEFAULT_GRACE
    """How long running jobs may take to finish at a stop."""
    watch: bool = False
    """Whether to reload when a loaded file of the project changes."""
    preload: bool = False
    """Whether the workers are forked from a process that has imported the code."""
