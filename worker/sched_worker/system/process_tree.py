"""These functions find and kill what a worker has started."""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

from sched_worker.messages import MARK

_EXEC_SECONDS = 1.0


def kill_trees(roots: Collection[int]) -> None:
    """Kill these processes and their descendants, in one look at all processes."""
    import psutil

    _send(signal.SIGSTOP, roots)  # so that they neither start more children nor see these die
    children = defaultdict(list)
    for pid in psutil.pids() if roots else ():
        with suppress(psutil.Error):
            children[psutil.Process(pid).ppid()].append(pid)
    family = list(roots)
    for pid in family:
        family += children.pop(pid, ())
    _send(signal.SIGKILL, family)


def kill_descendants(worker: int, mark: str, born_after: float) -> None:
    """Kill what a living worker has started since it was that many seconds old, orphans too."""
    import psutil

    with suppress(psutil.Error):
        ancestor = psutil.Process(worker)
        instant = ancestor.create_time() + born_after

        def is_spared(pid: int) -> bool:
            return pid == worker or psutil.Process(pid).create_time() < instant

        for process in ancestor.children(recursive=True):
            with suppress(psutil.Error):
                if not is_spared(process.pid):
                    process.kill()
        kill_marked({mark}, {worker}, spare=is_spared)


def kill_marked(
    marks: Collection[str],
    sessions: Collection[int],
    variable: str = MARK,
    spare: Callable[[int], bool] = lambda pid: False,
) -> None:
    """Kill what has one of these marks or sessions. A process may have shed either."""
    import psutil

    seen = {os.getpid()}
    while True:  # until a pass kills nothing, since a process may fork while it is being found
        found = False
        for pid in set(psutil.pids()) - seen:
            seen.add(pid)
            with suppress(OSError, psutil.Error):
                if (os.getsid(pid) in sessions or mark_of(pid, variable) in marks) and not spare(pid):
                    os.kill(pid, signal.SIGKILL)
                    found = True
        if not found:
            return


def mark_of(pid: int, variable: str = MARK) -> str | None:
    """Raises OSError or psutil.Error."""
    # Session 0 holds the kernel's threads, and what was started from outside a container.
    return environment_of(pid).get(variable) if os.getsid(pid) else None


def environment_of(pid: int) -> dict[str, str]:
    """It waits out an exec, in the middle of which a process shows no environment and no command line."""
    import psutil

    process = psutil.Process(pid)
    deadline = time.monotonic() + _EXEC_SECONDS
    if environment := process.environ():
        return environment
    while not process.cmdline() and process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
        time.sleep(0.001)
    return process.environ()


def is_our_session(leader: int, mark: str, started_at: float) -> bool:
    """Whether this number can be trusted to name the session of a worker from before a restart."""
    import psutil

    try:
        return environment_of(leader).get(MARK) == mark
    except psutil.NoSuchProcess:  # or a zombie
        return psutil.boot_time() < started_at
    except psutil.AccessDenied:
        return False


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"was killed by {name}"


def _send(number: signal.Signals, pids: Collection[int]) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
