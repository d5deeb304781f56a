"""What a store in files asks of its disk: that writes last, and that there is room."""

import fcntl
import os
import sys

from sched_protocol.limits import MIB

PAGE = 4096
_RESERVE = 64 * MIB
_AMPLE = 32 * _RESERVE


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(descriptor)


def sync_path(path: str) -> None:
    """A file with its metadata, or a folder's entries."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def space(folder: str) -> tuple[int, int]:
    """The bytes that are free, and those to keep free."""
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize, min(_RESERVE, disk.f_blocks * disk.f_frsize // 10)


class Room:
    """Keeps a reserve on a store's disk, so that runs can finish and be pruned when it fills."""

    def __init__(self, store: str) -> None:
        self._store = store
        self._ample = 0
        """Bytes that may be taken without asking the disk again."""

    def forget(self) -> None:
        """Others write to the disk too."""
        self._ample = 0

    def shortage(self, incoming: int) -> str | None:
        needed = 2 * incoming  # written to the log, and then to the file
        self._ample -= needed + PAGE
        if self._ample > 0:
            return None
        try:
            free, reserve = space(os.path.dirname(self._store))
        except OSError as error:
            return f"The store {self._store} cannot be used: {error.strerror}."
        self._ample = free - needed - _AMPLE
        if free - needed >= reserve:
            return None
        return (
            f"The disk of {self._store} is too full for new work: {free / MIB:,.1f} MiB of space is free,"
            f" and {reserve / MIB:,.1f} MiB is kept for finishing and pruning runs."
        )
