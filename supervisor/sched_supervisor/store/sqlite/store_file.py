"""These functions make, check, upgrade and copy a SQLite store's file."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlencode

from sched_supervisor.core.store import DiskFull, StoreError
from sched_supervisor.store import migrations, schema
from sched_supervisor.store.database import A_COPY
from sched_supervisor.store.migrations import redo
from sched_worker.system.pid_lock import LockError

from .disk import sync_path

FAILURES = sqlite3.Error, OSError

_APPLICATION_ID = int.from_bytes(b"schd")
_HEADER_BYTES = 100
_WITHOUT_WAL = b"\x01\x01"
"""The header has these bytes at offset 18."""
_OLDEST_LIBRARY = (3, 33)
"""It is the first that has UPDATE ... FROM."""
_PATH_BYTES = 504
"""SQLite takes 512, with the suffix of a journal."""
_TYPES = {"integer": "INTEGER", "real": "REAL", "text": "TEXT", "bytes": "BLOB", "flag": "INTEGER"}
_ADVICE = "It was left as it is: restore a backup, or move it away to start with an empty store."


def check_library() -> None:
    found = f"This Python has SQLite {sqlite3.sqlite_version}"
    advice = "Use a Python that was built with a newer one, or a PostgreSQL store."
    if sqlite3.sqlite_version_info < _OLDEST_LIBRARY:
        needed = ".".join(map(str, _OLDEST_LIBRARY))
        raise StoreError(f"{found}, and a store needs {needed} or later. {advice}")
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute("SELECT value FROM json_each('[]')")
        except sqlite3.OperationalError:  # It was optional until 3.38.
            raise StoreError(f"{found} without its JSON functions, which a store needs. {advice}") from None


def connect(path: str, mode: str, **options: int) -> sqlite3.Connection:
    if len(os.fsencode(os.path.realpath(path))) > _PATH_BYTES:
        raise StoreError(
            f"The path {path} is too long for SQLite, which takes {_PATH_BYTES} bytes."
            " Name a shorter one. With --store, the state folder can stay where it is."
        )
    return sqlite3.connect(
        f"{Path(path).absolute().as_uri()}?{urlencode({'mode': mode, **options})}",
        uri=True,
        timeout=1.0,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=512,
    )


def logs_of(path: str) -> tuple[str, str]:
    return f"{path}-wal", path + redo.SUFFIX


def create_tables(connection: sqlite3.Connection) -> None:
    connection.executescript(
        f"""PRAGMA auto_vacuum = INCREMENTAL;
        BEGIN;
        PRAGMA application_id = {_APPLICATION_ID};
        PRAGMA user_version = {schema.FORMAT};
        {";".join(schema.statements(_TYPES, narrow="WITHOUT ROWID"))};
        COMMIT"""
    )


def create(path: str) -> None:
    if logs := [log for log in logs_of(path) if os.path.exists(log) and os.path.getsize(log)]:
        raise StoreError(
            f"The store {path} is missing, but its latest commits are there, in {' and '.join(logs)}."
            " Put the store back, or remove them to start with an empty one."
        )
    with drafting(path) as draft, closing(connect(draft, "rw")) as connection:
        create_tables(connection)
        pragma(connection, "journal_mode = WAL")


def check_log(path: str) -> None:
    """SQLite would apply the WAL that a crash left to a backup that has taken the store's place.

    It opens the file, which drops this process's locks on it, so it must come before any connection.
    """
    if os.path.exists(wal := f"{path}-wal") and os.path.getsize(wal):
        with open(path, "rb") as file:
            if file.read(20)[18:] == _WITHOUT_WAL:
                raise StoreError(
                    f"{path} is a backup, and {wal} belongs to the store that was there before."
                    f" Remove that file and {path}-shm to go on with the backup."
                )


def prepare_for_use(connection: sqlite3.Connection, path: str) -> None:
    """Turn a checked file, which may be a backup or of an earlier format, into a store for use."""
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
    migrate(connection, path)
    if is_backup(connection):
        connection.execute("UPDATE meta SET fingerprint = ?", [A_COPY])
        if pragma(connection, "journal_mode = WAL") != "wal":
            raise StoreError(f"The store {path} needs a local disk, on which SQLite can keep a WAL.")
    format_of(connection)  # A read opens the WAL.


def is_backup(connection: sqlite3.Connection) -> bool:
    """A store has a WAL from its first moment, and a backup has none until it is used."""
    return bool(pragma(connection, "journal_mode") != "wal")


def fingerprint(path: str) -> str:
    return str(os.stat(path).st_ino)


def format_of(connection: sqlite3.Connection) -> int:
    return int(pragma(connection, "user_version"))


def migrate(connection: sqlite3.Connection, path: str) -> None:
    if (found := format_of(connection)) < schema.FORMAT:
        connection.execute("BEGIN IMMEDIATE")
        if found == redo.FORMAT:
            redo.replay(connection, path, redo.read(path))
        for sql in migrations.statements(found, _TYPES, is_postgres=False):
            connection.execute(sql)
        connection.execute(f"PRAGMA user_version = {schema.FORMAT}")
        connection.execute("COMMIT")
    with suppress(FileNotFoundError):  # A kill may have come between that commit and this.
        os.remove(path + redo.SUFFIX)


def pragma(connection: sqlite3.Connection, text: str) -> Any:
    """Returns its first value, or None if it gives none."""
    rows = connection.execute(f"PRAGMA {text}").fetchall()
    return rows[0][0] if rows else None


@contextmanager
def drafting(path: str) -> Iterator[str]:
    """An empty private file that takes the place of `path` once it is whole and on disk."""
    folder = os.path.dirname(path)
    with TemporaryDirectory(prefix=".sched-draft-", dir=folder) as drafts:
        draft = Path(drafts, "store")
        draft.touch(0o600)
        yield str(draft)
        sync_path(str(draft))
        draft.replace(path)
    sync_path(folder)


def copy_whole(path: str, target: str) -> None:
    """Write one moment of a store to a new or empty file, in the format that it has."""
    log = redo.read(path)  # This is first: if SQLite commits its records meanwhile, the copy has them.
    with closing(connect(path, "ro")) as connection:
        connection.execute("VACUUM INTO ?", [target])
    with closing(connect(target, "rw")) as connection:
        if format_of(connection) == redo.FORMAT:
            connection.execute("BEGIN")
            try:
                redo.replay(connection, path, log)
            except StoreError:
                if redo.read(path) == log:  # Otherwise a record was only being written as it was read.
                    raise
            connection.execute("COMMIT")


def check(path: str) -> None:
    """Raise StoreError unless this is a store that this release can use. Nothing is written."""
    check_size(path, size := os.path.getsize(path))
    # Closing a writable connection would fold a log into the file. A read-only one would leave a new log.
    with closing(connect(path, "ro" if os.path.exists(f"{path}-wal") else "rw")) as connection:
        schema.check_format(path, check_identity(connection, path))
        if size % pragma(connection, "page_size") and not os.path.getsize(f"{path}-wal"):
            raise StoreError(f"The store {path} is damaged: the file ends in the middle of a page. {_ADVICE}")


def check_size(path: str, size: int) -> None:
    if size < _HEADER_BYTES:  # SQLite would take it for a new database
        raise StoreError(f"The store {path} is damaged: the file has only {size} bytes. {_ADVICE}")


def check_identity(connection: sqlite3.Connection, path: str) -> int:
    """Returns the store's format."""
    if pragma(connection, "application_id") != _APPLICATION_ID:
        raise StoreError(f"{path} is a database, but not a store of this scheduler. It was left as it is.")
    return format_of(connection)


def failure(path: str, error: sqlite3.Error | OSError) -> StoreError:
    if isinstance(error, OSError):
        culprit = f" ({error.filename})" if error.filename not in (None, path) else ""
        kind = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else StoreError
        return kind(f"The store {path} cannot be used: {error.strerror}{culprit}.")
    code = getattr(error, "sqlite_errorcode", 0)
    if code == sqlite3.SQLITE_IOERR_SHMSIZE:  # The WAL's index could not grow.
        code = sqlite3.SQLITE_FULL
    match code & 0xFF:
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return StoreError(f"The store {path} is damaged: {error}. {_ADVICE}")
        case sqlite3.SQLITE_FULL:
            return DiskFull(f"The store {path} cannot be written: the disk is full.")
        case sqlite3.SQLITE_BUSY:
            return StoreError(f"The store {path} is locked by another program.", transient=True)
        case _:
            return StoreError(f"The store {path} cannot be used: {error}.")


@contextmanager
def reporting(path: str) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise failure(path, error) from error
    except LockError as error:
        raise StoreError(str(error)) from None
