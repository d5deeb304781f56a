"""The state folder: made private, and locked for one supervisor."""

import os
from contextlib import suppress

from sched_protocol.places import GROUP_SOCKET, OWNER_SOCKET

from ..store.lock import PidLock


class StateFolder:
    def __init__(self, path: str, group: int | None = None) -> None:
        self.path = os.path.abspath(path)
        self.workers = os.path.join(self.path, "workers")
        os.makedirs(self.path, 0o700, exist_ok=True)
        if not os.listdir(self.path):  # a folder with other uses keeps its mode; our files are private anyway
            with suppress(PermissionError):  # a volume that is mounted for us
                os.chmod(self.path, 0o700)
            self._write(".gitignore", "*\n")
        self._lock = PidLock(os.path.join(self.path, "lock"))
        if group is not None:
            os.chown(self.path, -1, group)
            os.chmod(self.path, os.stat(self.path).st_mode | 0o010)
        for name in OWNER_SOCKET, GROUP_SOCKET:
            with suppress(FileNotFoundError):
                os.remove(os.path.join(self.path, name))

    def home(self) -> str:
        """A lasting name for this folder's pool among others, which host names cannot be trusted to be."""
        path = os.path.join(self.path, "home")
        if not os.path.exists(path):
            self._write("home", os.urandom(4).hex())
        with open(path) as file:
            return f"{os.uname().nodename[:40].replace('@', '')}-{file.read().strip()}"

    def release(self) -> None:
        self._lock.release()

    def _write(self, name: str, text: str) -> None:
        with open(os.open(os.path.join(self.path, name), os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(text)
