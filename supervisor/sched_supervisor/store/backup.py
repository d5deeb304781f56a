"""A backup is a copy of a SQLite store, which can be made even while a supervisor is using it."""

import os
from contextlib import closing, suppress

from sched_supervisor.core.store import StoreError

from .location import MEMORY, postgres_url, sqlite_path
from .sqlite import store_file
from .sqlite.space import SPARE_SUFFIX


def backup(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """Write one moment of the store to a file. It replaces an earlier backup, but nothing else."""
    if postgres_url(os.fspath(source)):
        raise StoreError("A PostgreSQL store is backed up with its database: use pg_dump --schema=sched.")
    path = existing_store(os.fspath(source))
    copy = os.path.realpath(target)
    try:
        _check_replaceable(path, copy)
        with store_file.drafting(copy) as draft:
            store_file.copy_whole(path, draft)
    except store_file.FAILURES as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise StoreError(f"Cannot back up {path} to {copy}: {cause}.") from error


def existing_store(location: str) -> str:
    path = sqlite_path(location)
    if path == MEMORY or not os.path.isfile(path):
        raise StoreError(f"There is no store file at {path}.")
    with store_file.reporting(path):
        store_file.check(path)
    return path


def _check_replaceable(path: str, copy: str) -> None:
    own = [path, f"{path}-shm", f"{path}.lock", path + SPARE_SUFFIX, *store_file.logs_of(path)]
    if copy in own or any(map(os.path.exists, store_file.logs_of(copy))):
        raise StoreError(f"{copy} belongs to a supervisor's own store. Back up to another file.")
    if not os.path.exists(copy):
        return
    if not os.path.isfile(copy):
        raise StoreError(f"{copy} is not a file. Name the file to write.")
    if os.path.getsize(copy) and not _is_backup(copy):
        raise StoreError(f"{copy} exists and is not an earlier backup. It was left as it is.")


def _is_backup(path: str) -> bool:
    """A store whose supervisor has stopped is a single file too, but is no backup."""
    with suppress(StoreError), closing(store_file.connect(existing_store(path), "rw")) as connection:
        return store_file.is_backup(connection)
    return False
