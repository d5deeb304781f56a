"""The state folder is private, and locked for one supervisor. Each `sched-worker` has a part of it."""

import os
from contextlib import suppress
from itertools import count
from zlib import crc32

from sched_protocol.locations import GROUP_SOCKET, OWNER_SOCKET

from .pid_lock import LockHeld, PidLock


class StateFolder:
    def __init__(self, path: str, group: int | None = None) -> None:
        self.path = prepare(path)
        self.workers = os.path.join(self.path, "workers")
        self._lock = PidLock(os.path.join(self.path, "lock"))
        if group is not None:
            os.chown(self.path, -1, group)
            os.chmod(self.path, os.stat(self.path).st_mode | 0o010)
        for name in OWNER_SOCKET, GROUP_SOCKET:
            with suppress(FileNotFoundError):
                os.remove(os.path.join(self.path, name))

    def pool_id(self) -> str:
        return _pool_id_of(self.path)

    def release(self) -> None:
        self._lock.release()


class PoolFolder:
    """This is a `sched-worker`'s folder: the first free one, so that a restart finds what was left."""

    def __init__(self, state: str) -> None:
        state = prepare(state)
        for number in count(1):
            self.path = os.path.join(state, f"pool-{number}")
            os.makedirs(self.path, 0o700, exist_ok=True)
            try:
                self._lock = PidLock(os.path.join(self.path, "lock"))
                break
            except LockHeld:
                continue
        self.pool_id = _pool_id_of(self.path)

    def close(self) -> None:
        self._lock.release()


def prepare(path: str) -> str:
    path = os.path.abspath(path)
    os.makedirs(path, 0o700, exist_ok=True)
    if not os.listdir(path):  # a folder with other uses keeps its mode; our files are private anyway
        with suppress(PermissionError):  # a volume that is mounted for us
            os.chmod(path, 0o700)
        _write(os.path.join(path, ".gitignore"), "*\n")
    return path


def _pool_id_of(folder: str) -> str:
    """Return a lasting and unique id for a locked folder's pool. A host name cannot be trusted to be one.

    A copy of the folder gets another, or its pool would pass for this one's successor.
    """
    path = os.path.join(folder, "home")
    if not os.path.exists(path):
        _write(path, os.urandom(8).hex())
    with open(path, "rb") as file:
        digest = crc32(b"%d %b" % (os.fstat(file.fileno()).st_ino, file.read()))
    return f"{os.uname().nodename[:40].replace('@', '')}-{digest:08x}"


def _write(path: str, text: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(text)
