"""This launcher starts each worker as a fresh interpreter, which is a child of the pool's process."""

import os
import subprocess
import sys

import msgspec

from sched_protocol.environment import UNDER_TEST
from sched_worker.messages import MARK, WORKER_ARGS, WorkerArgs
from sched_worker.system.reactor import Reactor


class SubprocessLauncher:
    def __init__(self, reactor: Reactor) -> None:
        self.on_exit = reactor.on_exit

    def launch(self, args: WorkerArgs, mark: str, output: int) -> int:
        # A supervisor that a test has started is real, and its jobs enqueue to it.
        inherited = {name: value for name, value in os.environ.items() if name != UNDER_TEST}
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "sched_worker"],
            env=inherited | {WORKER_ARGS: msgspec.json.encode(args).decode(), MARK: mark},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=args.descriptors,
            start_new_session=True,
        )
        child.returncode = 0  # the reactor reaps it, and Popen must not try
        return child.pid

    def close(self) -> None:
        pass
