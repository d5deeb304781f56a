"""A store's location is a path or a URL, and this reads it."""

import os
import re
from importlib.util import find_spec

from sched_protocol.postgres_urls import postgres_url as postgres_url
from sched_protocol.postgres_urls import refuse_if_miswritten
from sched_supervisor.core.store import StoreError

MEMORY = ":memory:"
DEFAULT_FILE = "sched.db"

_URL = re.compile(r"\s*([a-z][a-z0-9+.-]*)://(.*?)\s*", re.IGNORECASE | re.DOTALL)


def require_psycopg() -> None:
    if find_spec("psycopg") is None:
        raise StoreError("A PostgreSQL store needs psycopg: pip install 'psycopg[binary]'")


def sqlite_path(location: str) -> str:
    """The full path of the file, or MEMORY."""
    path = location
    if url := _URL.fullmatch(location):
        if url[1].lower() != "sqlite":
            # Only the scheme is repeated, as the rest may hold a password.
            raise StoreError(f"A store is a path, sqlite:///PATH or postgresql://..., not {url[1]}://...")
        path = url[2]
    else:
        try:
            refuse_if_miswritten(location)
        except ValueError as error:
            raise StoreError(str(error)) from None
    if not path.strip("/") or "\0" in path:
        raise StoreError(f"The store {location!r} names no file.")
    return MEMORY if path.lstrip("/") == MEMORY else os.path.realpath(os.path.expanduser(path))
