"""Making, checking and connecting to a SQLite store's file."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..core.ledger import StoreError
from . import redo, schema
from .disk import sync_path

FAILURES = sqlite3.Error, OSError

_APPLICATION_ID = int.from_bytes(b"schd")
_HEADER_BYTES = 100
_PATH_BYTES = 504
"""SQLite takes 512, with the suffix of a journal."""
_TYPES = {"integer": "INTEGER", "real": "REAL", "text": "TEXT", "bytes": "BLOB", "flag": "INTEGER"}
_ADVICE = "It was left as it is: restore a backup, or move it away to start with an empty store."


def connect(path: str, mode: str) -> sqlite3.Connection:
    if len(os.fsencode(os.path.realpath(path))) > _PATH_BYTES:
        raise StoreError(
            f"The path {path} is too long for SQLite, which takes {_PATH_BYTES} bytes."
            " Name a shorter one. With --store, the state folder can stay where it is."
        )
    return sqlite3.connect(
        f"{Path(path).absolute().as_uri()}?mode={mode}",
        uri=True,
        timeout=1.0,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=512,
    )


def logs_of(path: str) -> tuple[str, str]:
    return f"{path}-wal", path + redo.SUFFIX


def lay_out(connection: sqlite3.Connection) -> None:
    connection.executescript(
        f"""PRAGMA auto_vacuum = INCREMENTAL;
        BEGIN;
        PRAGMA application_id = {_APPLICATION_ID};
        PRAGMA user_version = {schema.FORMAT};
        {";".join(schema.statements(_TYPES, narrow="WITHOUT ROWID"))};
        {redo.LAYOUT};
        COMMIT"""
    )


def create(path: str) -> None:
    if logs := [log for log in logs_of(path) if os.path.exists(log) and os.path.getsize(log)]:
        raise StoreError(
            f"The store {path} is missing, but its latest commits are there, in {' and '.join(logs)}."
            " Put the store back, or remove them to start with an empty one."
        )
    with drafting(path) as draft, closing(connect(draft, "rw")) as connection:
        lay_out(connection)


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
    """Write one moment of a store, with what its logs hold, to a new or empty file."""
    log = redo.read(path)  # first: if it is folded in meanwhile, the copy has all that it held
    with closing(connect(path, "ro")) as connection:
        connection.execute("VACUUM INTO ?", [target])
    with closing(connect(target, "rw")) as connection:
        try:
            redo.replay(connection, path, log)
        except StoreError:
            if redo.read(path) == log:  # otherwise a record was only being written as it was read
                raise
        redo.fold(connection)


def check(path: str) -> None:
    """Raise StoreError unless this is a store that this release can use. Nothing is written."""
    if (size := os.path.getsize(path)) < _HEADER_BYTES:  # SQLite would take it for a new database
        raise StoreError(f"The store {path} is damaged: the file has only {size} bytes. {_ADVICE}")
    # Closing a writable connection would fold a log into the file. A read-only one would leave a new log.
    with closing(connect(path, "ro" if os.path.exists(f"{path}-wal") else "rw")) as connection:
        (application,) = connection.execute("PRAGMA application_id").fetchone()
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if application != _APPLICATION_ID:
            raise StoreError(
                f"{path} is a database, but not a store of this scheduler. It was left as it is."
            )
        schema.check_format(path, version)
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
        if size % page_size and not os.path.getsize(f"{path}-wal"):
            raise StoreError(f"The store {path} is damaged: the file ends in the middle of a page. {_ADVICE}")


def failure(path: str, error: sqlite3.Error | OSError) -> StoreError:
    if isinstance(error, OSError):
        culprit = f" ({error.filename})" if error.filename not in (None, path) else ""
        return StoreError(f"The store {path} cannot be used: {error.strerror}{culprit}.")
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return StoreError(f"The store {path} is damaged: {error}. {_ADVICE}")
        case sqlite3.SQLITE_FULL:
            return StoreError(f"The store {path} cannot be written: the disk is full.")
        case sqlite3.SQLITE_BUSY:
            return StoreError(f"The store {path} is locked by another program.", passing=True)
        case _:
            return StoreError(f"The store {path} cannot be used: {error}.")


@contextmanager
def reporting(path: str) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise failure(path, error) from error
