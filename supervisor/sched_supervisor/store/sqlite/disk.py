"""These functions make the system calls by which a store syncs, measures and claims its disk."""

import fcntl
import os
import sys

from sched_protocol.limits import MIB
from sched_supervisor.core.store import Room

_RESERVE = 64 * MIB


def sync_path(path: str) -> None:
    """Make a file with its metadata, or a folder's entries, outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def space(folder: str) -> Room:
    disk = os.statvfs(folder)
    return Room(disk.f_bavail * disk.f_frsize, reserve=min(_RESERVE, disk.f_blocks * disk.f_frsize // 10))


def allocate(descriptor: int, size: int) -> None:
    """Claim this much of the disk for a file, without touching what it holds. Only Linux can."""
    if sys.platform == "linux":
        os.posix_fallocate(descriptor, 0, size)
