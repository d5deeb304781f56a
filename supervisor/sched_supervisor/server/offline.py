"""A command may use a SQLite store while no supervisor runs. One that starts meanwhile waits for it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from sched_supervisor.store import Store, open_store
from sched_worker.system.state_folder import StateFolder


@contextmanager
def folder_gate(path: str) -> Iterator[None]:
    """Take a state folder's lock in this block. Unlike that lock, the gate is waited for."""
    os.makedirs(path, 0o700, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS locks no folders. The folder's own lock still keeps two apart.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def offline_store(url: str | None, state: str) -> Iterator[Store]:
    """Open or create the store as a supervisor would. Raises LockHeld if one has it."""
    with folder_gate(state), ExitStack() as held:
        folder = StateFolder(state)
        held.callback(folder.release)
        yield held.enter_context(closing(open_store(url, folder.path)))
