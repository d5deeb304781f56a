"""The form of an address says which link reaches it."""

import os

from .retry import Link
from .unix import UnixLink


def link_to(address: str, base: str) -> Link:
    """A relative folder is taken to be in `base`."""
    if "://" in address:
        from .tcp import TcpLink

        return TcpLink(address)
    return UnixLink(os.path.join(base, os.path.expanduser(address)))
