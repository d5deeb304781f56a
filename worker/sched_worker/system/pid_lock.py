"""A lock file keeps a second supervisor away from what a first one is using."""

import fcntl
import os
from contextlib import suppress

from sched_protocol.errors import SchedError

_NOTE_AT = 11  # after the line with the pid


class LockError(SchedError):
    """The lock cannot be taken."""


class LockHeld(LockError):
    """Another process holds the lock."""


class PidLock:
    """This lock names its process. The kernel releases it when that ends, however it does."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            self._file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)
        except OSError as error:
            raise LockError(f"Cannot open {path}: {error.strerror}.") from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Overwritten in place, which needs no new space on a full disk.
            self._file.write(b"%-10d\n" % os.getpid())
        except OSError as error:
            with self._file:
                if not isinstance(error, BlockingIOError):
                    raise LockError(f"Cannot lock {path}: {error.strerror}.") from None
                pid = self._file.read(10).decode(errors="replace").strip() or "not yet known"
            raise LockHeld(f"Another supervisor (pid {pid}) is already running: it holds {path}.") from None

    def read_note(self) -> int | None:
        """Return the number that an earlier holder left."""
        note = os.pread(self._file.fileno(), 20, _NOTE_AT).strip()
        return int(note) if note.isdigit() else None

    def write_note(self, number: int) -> None:
        with suppress(OSError):
            os.pwrite(self._file.fileno(), b"%-20d\n" % number, _NOTE_AT)

    def release(self) -> None:
        # The file stays: removing it would let two takers lock two different files of one name.
        self._file.close()
