"""Every command that starts workers takes these options, which say what code to load and how to run it."""

import sys
from collections.abc import Mapping
from typing import Any

import click

from sched_protocol.durations import format_duration
from sched_protocol.text import quoted
from sched_worker.config import Code, PoolConfig
from sched_worker.system.resources import usable_cpus

from .settings import setting, together
from .types import DURATION, FUNCTION, MODULE, NAMES, POOL, SIZE, count

_DEFAULTS = PoolConfig()

setup_option = setting("--setup", type=FUNCTION, help="Call this before job modules are imported.")
crontab_option = setting(
    "--crontab",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Run the lines of a user crontab. Repeatable.",
)

pool_options = together(
    setting("--workers", type=count(0), help="Worker processes.  [default: one for each usable CPU]"),
    setting("--queues", type=NAMES, multiple=True, help="The queues that they serve.  [default: all]"),
    setting("--pool", type=POOL, multiple=True, help="N more workers, for that queue alone. Repeatable."),
    setting("--threads", type=count(1), default=_DEFAULTS.threads, help="Sync jobs at once in a worker."),
    setting(
        "--async-limit", type=count(1), default=_DEFAULTS.async_limit, help="Async jobs at once in a worker."
    ),
    setting("--max-runs", type=count(1), help="Replace a worker after this many runs."),
    setting("--max-memory", type=SIZE, help="Replace a worker between runs when it is larger, as in 512MB."),
    setting(
        "--grace",
        type=DURATION,
        default=format_duration(_DEFAULTS.grace),
        help="How long running jobs may take to finish at a stop.",
    ),
    setting("--watch/--no-watch", default=False, help="Reload when a loaded file of the project changes."),
    setting(
        "--preload/--no-preload",
        default=False,
        help="Import the code once and fork the workers, which then share its memory.",
    ),
    click.argument("modules", nargs=-1, type=MODULE, envvar="SCHED_MODULES", metavar="[MODULE | FILE.py]..."),
    setup_option,
    crontab_option,
)

log_options = together(
    setting("--log-format", type=click.Choice(["text", "json"], case_sensitive=False), default="text"),
    setting(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
    ),
)


def pool_of(options: Mapping[str, Any]) -> PoolConfig:
    """Make a pool's configuration from what `pool_options` collected."""
    if options["preload"] and sys.platform != "linux":
        raise click.UsageError("--preload works only on Linux. Start with --no-preload here.")
    dedicated: dict[str, int] = {}
    for queue, workers in options["pool"]:
        if queue in dedicated:
            raise click.UsageError(f"--pool names the queue {quoted(queue)} twice.")
        dedicated[queue] = workers
    return PoolConfig(
        code=Code(modules=options["modules"], setup=options["setup"], crontabs=options["crontab"]),
        workers=usable_cpus() if options["workers"] is None else options["workers"],
        queues=tuple(name for names in options["queues"] for name in names) or None,
        dedicated=dedicated,
        threads=options["threads"],
        async_limit=options["async_limit"],
        max_runs=options["max_runs"],
        max_memory=options["max_memory"],
        grace=options["grace"],
        watch=options["watch"],
        preload=options["preload"],
    )
