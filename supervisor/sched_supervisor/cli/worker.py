"""The `sched-worker` command runs a pool of workers for a supervisor on another machine."""

import sys
from typing import Any

import click

from sched_protocol.errors import Forbidden, SchedError
from sched_protocol.locations import DEFAULT_STATE

from .options.pool import log_options, pool_of, pool_options
from .options.settings import HELP, Configured, setting, version_option
from .options.types import FOLDER, ValueType
from .output.exits import Exit


def _addresses(text: str) -> tuple[str, ...]:
    from sched_protocol.remote.messages import read_addresses

    return read_addresses(text)


@click.command("sched-worker", cls=Configured, context_settings=HELP)
@click.option(
    "--connect",
    type=ValueType("tcp://HOST:PORT,...", _addresses),
    envvar=["SCHED_CONNECT", "SCHED_ADDRESS"],
    multiple=True,
    required=True,
    help="Every supervisor of the store. Repeatable.",
)
@pool_options
@setting("--state", type=FOLDER, default=DEFAULT_STATE, help="The folder for the workers' journals.")
@log_options
@version_option
def main(**options: Any) -> None:
    """Run jobs for a supervisor on another machine. SCHED_KEY must hold a key with the role worker.

    Every option may also be a variable (SCHED_CONNECT) or a key in [tool.sched] of pyproject.toml.

    SIGTERM or Ctrl-C waits for running jobs, and a second one ends them. SIGHUP reloads the code.

    \b
    Examples:
      sched keys add mailers --role worker    # beside the supervisor
      SCHED_KEY=sched_... sched-worker shop.jobs --connect tcp://10.0.0.5:7700 --queues mail
    """
    config = pool_of(options)
    addresses = tuple(dict.fromkeys(address for given in options["connect"] for address in given))
    # Only now, so that help and usage errors are quick.
    from sched_worker.pool.remote import run_remote_pool
    from sched_worker.system.log import start_log

    log = start_log(options["log_format"], options["log_level"])
    try:
        run_remote_pool(config, addresses, options["state"])
    except (SchedError, OSError) as error:
        log.error("%s", error)
        sys.exit(Exit.FORBIDDEN if isinstance(error, Forbidden) else Exit.FAILED)
    log.info("Stopped.")
