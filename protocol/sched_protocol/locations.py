"""Clients find a local supervisor by the sockets in its state folder, which `[tool.sched]` may name."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .limits import MIB
from .text import one_line

DEFAULT_STATE = ".sched"
OWNER_SOCKET = "owner.sock"
GROUP_SOCKET = "group.sock"
INBOX = "inbox.db"
INBOX_FIFO = "inbox.fifo"
"""A client writes a byte to it after each request that it leaves in the inbox."""
INBOX_STORE = "inbox.store"
"""It names the PostgreSQL store that the inbox feeds, if that is what it does."""

_RESERVE = 64 * MIB
_LONGEST_SOCKET_PATH = 100  # Linux allows 107 bytes, macOS 103

_PROJECT_FILE = "pyproject.toml"
TABLE = f"[tool.sched] of {_PROJECT_FILE}"


@contextmanager
def socket_path(folder: str, name: str) -> Iterator[str]:
    """A path to the socket that is short enough to bind or connect to, however deep the folder is."""
    path = os.path.join(folder, name)
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield path
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="sched-", dir="/tmp") as short_folder:
        link = os.path.join(short_folder, "state")
        os.symlink(os.path.abspath(folder), link)
        yield os.path.join(link, name)


def disk_room(folder: str) -> tuple[int, int]:
    """The bytes that are free on the folder's disk, and the reserve that new work must leave of them."""
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize, min(_RESERVE, disk.f_blocks * disk.f_frsize // 10)


def read_table(folder: str = "") -> Mapping[str, Any]:
    """The project's `[tool.sched]` table. Raises ValueError if the file is there and cannot be read."""
    if not os.path.exists(path := os.path.join(folder, _PROJECT_FILE)):
        return {}
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            table = tomllib.loads(file.read())
    except UnicodeDecodeError:
        raise ValueError(f"Cannot read {path}: it is not UTF-8. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise ValueError(f"Cannot read {path}: {one_line(str(error))}") from None
    for name in "tool", "sched":
        found = [value for key, value in table.items() if key.lower() == name] or [{}]
        if len(found) > 1 or not isinstance(found[0], dict):
            raise ValueError(f"{TABLE} must be one table.")
        table = found[0]
    return table
