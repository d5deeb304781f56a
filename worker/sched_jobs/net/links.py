"""The form of an address says which link reaches it."""

import os
from importlib.util import find_spec

from sched_protocol.errors import SchedError
from sched_protocol.postgres_urls import postgres_url, refuse_if_miswritten

from .retry import Link
from .unix import UnixLink


def link_to(address: str, base: str) -> Link:
    """A relative folder is taken to be in `base`."""
    if url := postgres_url(address):
        if find_spec("psycopg") is None:
            raise SchedError("A postgresql:// address needs psycopg: pip install 'psycopg[binary]'")
        from .postgres.link import PostgresLink

        return PostgresLink(url)
    refuse_if_miswritten(address)
    if "://" in address:
        from .tcp import TcpLink

        return TcpLink(address)
    return UnixLink(os.path.join(base, os.path.expanduser(address)))
