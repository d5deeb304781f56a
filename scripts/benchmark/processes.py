"""Starting, watching and ending the processes of a trial."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil


class BenchError(Exception):
    """Something could not be measured, for the reason given."""


def spawn(command, log, **options):
    """Start a command in a session of its own, so that only the benchmark's signals reach it."""
    with open(log, "ab") as output:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
        )


def wait_until(condition, what, timeout=60, step=0.002):
    """Poll until the condition holds, and return the time at which it did."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"waited {timeout:g} s for {what}")
        time.sleep(step)
    return time.time()


def descendants(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).children(recursive=True)
    return []


def kill(members):
    for member in members:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def kill_tree(process):
    if process.poll() is None:
        kill([psutil.Process(process.pid), *descendants(process.pid)])
    process.wait()


def thread_activity(members):
    """For each thread id: the seconds it has run, and how often it has been put on a core."""
    activity = {}
    for member in members:
        for path in Path(f"/proc/{member.pid}/task").glob("*/schedstat"):
            with suppress(FileNotFoundError, ProcessLookupError):
                nanoseconds, _, turns = map(int, path.read_text().split())
                activity[int(path.parent.name)] = (nanoseconds / 1e9, turns)
    return activity


def pss_mib(members):
    """Memory with each shared page divided among its users, so that it can be added up."""
    return sum(member.memory_full_info().pss for member in members) / 2**20


def peak_rss_mib(pid):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024
