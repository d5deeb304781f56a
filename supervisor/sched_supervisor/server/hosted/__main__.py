"""A host starts its supervisor by running this module."""

import os
import sys
from contextlib import ExitStack

import msgspec
import psutil

from sched_supervisor.server.startup import CannotStart
from sched_supervisor.server.supervisor import Supervisor
from sched_supervisor.store import StoreError
from sched_worker.system.log import start_log
from sched_worker.system.pid_lock import LockError, LockHeld

from .messages import HOSTED_ARGS, Failed, FolderTaken, HostedArgs
from .process import HostedProcess

_CHILDREN_SECONDS = 5.0
"""The sidecars have been told to exit, and may take this long over it."""


def main(args: HostedArgs) -> int:
    log = start_log(args.config.log_format, args.config.log_level)
    _export_path(args.path)
    process = HostedProcess(args.host)
    try:
        with ExitStack() as resources:
            Supervisor(args.config, process, resources).run()
    except LockHeld:
        process.report(FolderTaken())
        return 1
    except (CannotStart, LockError, StoreError, OSError) as error:
        process.report(Failed(str(error).encode(errors="backslashreplace").decode()))
        return 1
    finally:
        psutil.wait_procs(psutil.Process().children(), _CHILDREN_SECONDS)
    log.info("Stopped.")
    return 0


def _export_path(path: list[str]) -> None:
    """Let the workers import from the folders that the host has added to its path."""
    folders = [folder for folder in path if folder not in sys.path] + [os.environ.get("PYTHONPATH", "")]
    if joined := os.pathsep.join(filter(None, folders)):
        os.environ["PYTHONPATH"] = joined


if __name__ == "__main__":
    sys.exit(main(msgspec.json.decode(os.environ.pop(HOSTED_ARGS), type=HostedArgs)))
