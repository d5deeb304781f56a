"""Where a local supervisor and its clients meet."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

DEFAULT_STATE = ".sched"
OWNER_SOCKET = "owner.sock"
GROUP_SOCKET = "group.sock"

_LONGEST_SOCKET_PATH = 100  # Linux allows 107 bytes, macOS 103


@contextmanager
def socket_path(folder: str, name: str) -> Iterator[str]:
    """A path to the socket that is short enough to bind or connect to, however deep the folder is."""
    path = os.path.join(folder, name)
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield path
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="sched-", dir="/tmp") as detour:
        link = os.path.join(detour, "state")
        os.symlink(os.path.abspath(folder), link)
        yield os.path.join(link, name)
