"""What the figures were measured on."""

import os
import platform
import sqlite3
import statistics
import tempfile
import timeit
from importlib import metadata

import psutil

from benchmark import servers


def _file_system(folder):
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype


def _sync_seconds(folder):
    with tempfile.TemporaryFile(dir=folder) as file:

        def commit():
            os.pwrite(file.fileno(), bytes(4096), 0)
            os.fdatasync(file.fileno())

        return statistics.median(timeit.repeat(commit, number=1, repeat=50))


def describe(scratch):
    return {
        "cores": len(os.sched_getaffinity(0)),
        "architecture": platform.machine(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "kernel": platform.release(),
        "file_system": _file_system(scratch.resolve()),
        "sync_microseconds": 1e6 * _sync_seconds(scratch),
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
        "servers": servers.versions(),
        "packages": dict(sorted((each.name, each.version) for each in metadata.distributions())),
    }
