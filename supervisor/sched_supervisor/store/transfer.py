"""A transfer moves a SQLite store to PostgreSQL."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from tempfile import TemporaryDirectory

from sched_protocol.limits import MIB
from sched_supervisor.core.store import StoreError
from sched_worker.system.pid_lock import PidLock

from . import schema
from .backup import existing_store
from .database import A_COPY, Row, add_rows
from .location import DEFAULT_FILE, postgres_url
from .sqlite import store_file
from .store import open_database

_CHUNK = 2000
_CHUNK_BYTES = 4 * MIB


def transfer(source: str | os.PathLike[str], target: str) -> int:
    """Copy everything into an empty store, in one transaction. Returns the number of runs.

    No supervisor may be using either store. The source is left as it is.
    """
    if postgres_url(os.fspath(source)) or not postgres_url(target):
        raise StoreError("A store is moved from a SQLite file to a postgresql:// URL.")
    path = existing_store(os.fspath(source))
    with ExitStack() as held, store_file.reporting(path):
        held.callback(PidLock(f"{path}.lock").release)
        old = held.enter_context(closing(store_file.connect(path, "ro")))
        is_copy = store_file.is_backup(old)
        if store_file.format_of(old) < schema.FORMAT:  # A migration takes a file that may be written.
            whole = os.path.join(held.enter_context(TemporaryDirectory()), DEFAULT_FILE)
            store_file.copy_whole(path, whole)
            old = held.enter_context(closing(store_file.connect(whole, "rw")))
            store_file.migrate(old, whole)
        ((fingerprint,),) = old.execute("SELECT fingerprint FROM meta")
        is_copy |= fingerprint not in (None, store_file.fingerprint(path))
        new = held.enter_context(closing(open_database(target)))
        if any(
            new.read(f"SELECT 1 FROM {table} LIMIT 1") for table in ("runs", "schedules", "jobs", "peer_keys")
        ):
            raise StoreError(f"The store {new.label} is not empty. It was left as it is.")
        for table in schema.TABLES:
            names = tuple(schema.columns(table))
            new.write(f"DELETE FROM {table}")
            for chunk in _chunks(old.execute(f"SELECT {', '.join(names)} FROM {table}")):
                add_rows(new, table, names, chunk)
                new.read("SELECT")  # This sends the chunk, so that they do not pile up in memory.
        new.write("UPDATE meta SET fingerprint = ?", A_COPY if is_copy else None)
        ((runs,),) = old.execute("SELECT count(*) FROM runs")
        new.commit()
    return int(runs)


def _chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    chunk = []
    size = 0
    for row in rows:
        chunk.append(row)
        size += sum(len(value) for value in row if isinstance(value, bytes | str))
        if len(chunk) == _CHUNK or size > _CHUNK_BYTES:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk
