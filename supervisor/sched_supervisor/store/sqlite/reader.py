"""This reads a SQLite store's files, and neither makes nor changes any.

SQLite's plain read-only mode would leave a new WAL and its index behind, or rebuild the index that is there.
"""

import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from sched_supervisor.core.store import StoreError
from sched_supervisor.store.database import Row
from sched_supervisor.store.reader import NoAccess, NoStore, Reader, T

from . import store_file
from .database import bind

_TRIES = 5
_WAL_HEADER_BYTES = 32


class _Stamp(NamedTuple):
    inode: int
    size: int
    modified: int


class SqliteReader(Reader):
    shared = False

    def __init__(self, path: str) -> None:
        store_file.check_library()
        self.label = self._path = path
        self._copy: TemporaryDirectory[str] | None = None

    def at_one_moment(self, work: Callable[[object], T]) -> T:
        """With no WAL it takes no lock, so it starts over if a supervisor has come meanwhile."""
        with store_file.reporting(self.label):
            for _ in range(_TRIES):
                file, wal = version = self._version()
                try:
                    with closing(self._connect(file, wal)) as self._connection:
                        self._connection.execute("BEGIN")
                        self._check_format(store_file.check_identity(self._connection, self.label))
                        answer = work(version)
                except Exception:
                    if self._version() == version:
                        raise
                else:
                    if wal or self._version() == version:
                        return answer
        raise StoreError(f"The store {self.label} keeps changing while it is read.")

    def read(self, sql: str, *values: Any) -> list[Row]:
        return self._connection.execute(*bind(sql, values)).fetchall()

    def close(self) -> None:
        if self._copy:
            self._copy.cleanup()

    def _version(self) -> tuple[_Stamp, _Stamp | None]:
        """The file comes first, as SQLite changes it only while there is a WAL."""
        try:
            file, wal = _stamp(self._path), _stamp(f"{self._path}-wal")
        except PermissionError as error:
            raise NoAccess(f"This user may not read {error.filename}.") from None
        if file is None:
            raise NoStore(f"There is no store at {self.label}.")
        return file, wal if wal and wal.size > _WAL_HEADER_BYTES else None

    def _connect(self, file: _Stamp, wal: _Stamp | None) -> sqlite3.Connection:
        store_file.check_size(self.label, file.size)
        if wal is None:
            return store_file.connect(self._path, "ro", immutable=1)
        store_file.check_log(self._path)
        if os.access(f"{self._path}-shm", os.R_OK):
            return store_file.connect(self._path, "ro", readonly_shm=1)
        # The files were moved without their index. SQLite must make one, so it gets a copy of them.
        self._copy = TemporaryDirectory(prefix="sched-")
        copy = os.path.join(self._copy.name, "store")
        for suffix in "", "-wal":
            shutil.copyfile(self._path + suffix, copy + suffix)
        if self._version() != (file, wal):
            raise StoreError(f"The store {self.label} changed while it was copied.")
        self._path = copy
        return store_file.connect(copy, "ro")


def _stamp(path: str) -> _Stamp | None:
    """The file is opened, as SQLite would not say that it lacks the permission."""
    with suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
        found = os.fstat(file.fileno())
        return _Stamp(found.st_ino, found.st_size, found.st_mtime_ns)
    return None
