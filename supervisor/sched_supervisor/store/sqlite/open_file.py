"""An open file has what a SQLite store in memory lacks: a lock, a watch on its names, and disk space."""

import os
from contextlib import ExitStack, closing

from sched_supervisor.core.store import Room
from sched_worker.system.pid_lock import PidLock

from . import store_file
from .space import FileSpace, SpareFile
from .watch import FileWatch

_SETTINGS = "PRAGMA cache_size = -8192; PRAGMA temp_store = MEMORY; PRAGMA secure_delete = FAST"


class OpenFile:
    def __init__(self, path: str, held: ExitStack) -> None:
        """Lock the file, and make or upgrade it. Closing `held` closes it."""
        self._path = path
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        spare = SpareFile(path)
        spare.release_if_needed()
        self._lock = PidLock(f"{path}.lock")
        held.callback(self._lock.release)
        held.callback(spare.reclaim)
        self.noted_id = self._lock.read_note()
        """The last committed id, as any process has noted it in the lock file. None if that is missing."""
        self.is_new = not os.path.exists(path)
        if self.is_new:
            store_file.create(path)
        else:
            store_file.check_log(path)
            store_file.check(path)
        outliving = held.enter_context(ExitStack())
        self.connection = held.enter_context(closing(store_file.connect(path, "rw")))
        self.connection.executescript(_SETTINGS)
        store_file.prepare_for_use(self.connection, path)
        self.watch = FileWatch(path, outliving)
        held.callback(self.watch.prepare_close, self.connection)
        self.space = FileSpace(path, self.connection, self.watch.wal, spare)

    def note_id(self, last: int) -> None:
        if last != self.noted_id:
            self._lock.write_note(last)
            self.noted_id = last

    def room(self, incoming: int) -> Room:
        try:
            return self.space.room(incoming)
        except store_file.FAILURES as error:
            raise store_file.failure(self._path, error) from error

    def tidy(self) -> bool:
        """Give a chunk of the free space back to the disk. Returns whether more is to follow."""
        if self.connection.in_transaction:
            return True
        with store_file.reporting(self._path):
            return self.space.give_back(before_writing=self.watch.check)
