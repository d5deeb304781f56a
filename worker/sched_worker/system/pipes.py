"""A pool reads its processes' output from pipes, and ties their lives to its own by one."""

import fcntl
import os
import signal
import sys
from contextlib import ExitStack

from sched_protocol.limits import MIB

_buffer = memoryview(bytearray(MIB))  # No pipe holds more, so one read never cuts a tag in two.


def open_pipe(reading: ExitStack, writing: ExitStack) -> tuple[int, int]:
    """Each stack closes its end."""
    read_end, write_end = os.pipe()
    reading.callback(os.close, read_end)
    writing.callback(os.close, write_end)
    return read_end, write_end


def read_all(reading_end: int) -> bytes:
    """Return what a pipe that does not block holds now."""
    try:
        return bytes(_buffer[: os.readv(reading_end, [_buffer])])
    except BlockingIOError:
        return b""


def kill_group_when_closed(reading_end: int, group: int) -> None:
    """Have the kernel kill a process and its children when the pool dies, even if C code holds the GIL.

    Elsewhere a worker's control thread does that, when it can.
    """
    if sys.platform == "linux":
        fcntl.fcntl(reading_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(reading_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reading_end, fcntl.F_SETFL, os.O_ASYNC)
