"""A sidecar is a child process that is a client of the supervisor which started it. This is its main loop."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import NoReturn

log = logging.getLogger(__name__)


def run(*tasks: Callable[[], object], on_exit: Callable[[], object] = lambda: None) -> NoReturn:
    """Run each task in a thread until SIGTERM, the end of standard input, or the end of a task."""
    logging.basicConfig(format="%(message)s")
    statuses: SimpleQueue[int] = SimpleQueue()

    def run_task(task: Callable[[], object], status: int) -> None:
        try:
            task()
        except Exception:
            log.exception("Stopping after an internal error.")
        finally:
            statuses.put(status)

    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: statuses.put(0))
    for task, status in [(sys.stdin.buffer.read, 0), *((task, 1) for task in tasks)]:
        threading.Thread(target=run_task, args=(task, status), daemon=True).start()
    status = statuses.get()
    on_exit()
    os._exit(status)  # an orderly exit would wait for open streams and for dead endpoints
