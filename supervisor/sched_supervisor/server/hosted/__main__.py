"""A host starts its supervisor by running this module."""

import os
import sys

import msgspec
import psutil

from sched_supervisor.server.supervisor import serve

from .messages import HOSTED_ARGS, HostedArgs
from .process import HostedProcess

_CHILDREN_SECONDS = 5.0
"""The sidecars have been told to exit, and may take this long over it."""


def main(args: HostedArgs) -> int:
    _export_path(args.path)
    try:
        return serve(args.config, HostedProcess(args.host))
    finally:
        psutil.wait_procs(psutil.Process().children(), _CHILDREN_SECONDS)


def _export_path(path: list[str]) -> None:
    """Let the workers import from the folders that the host has added to its path."""
    folders = [folder for folder in path if folder not in sys.path] + [os.environ.get("PYTHONPATH", "")]
    if joined := os.pathsep.join(filter(None, folders)):
        os.environ["PYTHONPATH"] = joined


if __name__ == "__main__":
    sys.exit(main(msgspec.json.decode(os.environ.pop(HOSTED_ARGS), type=HostedArgs)))
