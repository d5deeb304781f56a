"""A new leader kills the last one's workers if it can reach them, and so need not wait out their lease."""

import os
from collections.abc import Collection
from pathlib import Path

from sched_protocol.pool.messages import AttemptsEnded
from sched_supervisor.store import Store
from sched_worker.pool.recovery import evict


def fence_previous_leader(store: Store, folder: str, workers: Collection[str]) -> list[AttemptsEnded]:
    """Record our pool folder, and kill those of the `workers` that are the last leader's, on this host.

    Their leader is dead or deposed, so nobody would get their results. Returns what each had finished.
    """
    if not (store.shared and (namespace := _pid_namespace())):
        return []
    ours = os.fsencode(folder)
    last_namespace, _, theirs = store.swap_leader_location(namespace + b"\0" + ours).partition(b"\0")
    return evict(os.fsdecode(theirs), workers) if last_namespace == namespace and theirs != ours else []


def _pid_namespace() -> bytes | None:
    """Processes that can see and kill each other share this. Containers may share a host name and a disk."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
        return b"%b %b %d" % (boot.strip(), os.readlink(b"/proc/self/ns/pid"), os.getuid())
    except OSError:
        return None
