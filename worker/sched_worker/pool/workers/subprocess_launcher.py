"""This launcher starts each worker as a fresh interpreter, which is a child of the pool's process."""

import os
import subprocess
import sys
import time
from collections.abc import Callable

import msgspec

from sched_protocol.environment import UNDER_TEST
from sched_worker.messages import MARK, WORKER_ARGS, Launched, TemplateArgs, WorkerArgs
from sched_worker.system.reactor import Reactor

from .launcher import BootFailure


class SubprocessLauncher:
    keeps_code = False

    def __init__(self, reactor: Reactor) -> None:
        self.on_exit = reactor.on_exit

    def prepare(self, on_ready: Callable[[], None], on_failure: Callable[[BootFailure], None]) -> None:
        on_ready()

    @staticmethod
    def launch(args: WorkerArgs | TemplateArgs, mark: str, output: int) -> Launched:
        # A supervisor that a test has started is real, and its jobs enqueue to it.
        inherited = {name: value for name, value in os.environ.items() if name != UNDER_TEST}
        started_at = time.time()
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "sched_worker"],
            env=inherited | {WORKER_ARGS: msgspec.json.encode(args).decode(), MARK: mark},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=args.descriptors,
            start_new_session=True,
        )
        child.returncode = 0  # The reactor reaps it, and Popen must not try.
        return Launched(child.pid, started_at)

    def close(self) -> None:
        pass
