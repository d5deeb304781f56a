"""A container's CPU limit, and systemd's `CPUQuota=`, are quotas on one of the process's control groups."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath


def cpu_quota(process: Path = Path("/proc/self")) -> float | None:
    """How many CPUs' worth of time the tightest quota allows, or None if none can be seen."""
    try:
        return min((quota for group in _groups(process) if (quota := _quota_of(group))), default=None)
    except (OSError, ValueError):  # Some sandboxes have no such files, or fill them in their own way.
        return None


def _groups(process: Path) -> Iterator[Path]:
    """The folders of the process's group and of those above it, whose quotas bind it too."""
    paths = {}
    for line in _lines(process / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            paths["cgroup2"] = PurePath(path)
        elif "cpu" in controllers.split(","):
            paths["cgroup"] = PurePath(path)
    for line in _lines(process / "mountinfo"):
        mount, _, source = line.partition(" - ")
        root, mount_point = map(_unescaped, mount.split(" ")[3:5])
        own = paths.get(source.partition(" ")[0])
        # A container may have only a part of the tree mounted.
        if own and own.is_relative_to(root) and ".." not in (below := own.relative_to(root)).parts:
            yield from (Path(mount_point, group) for group in (below, *below.parents))


def _quota_of(group: Path) -> float | None:
    for files in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:  # Versions 2 and 1.
        with suppress(OSError):
            quota, period = (word for name in files for word in (group / name).read_text().split())
            return None if quota in ("max", "-1") else int(quota) / int(period)
    return None


def _lines(file: Path) -> list[str]:
    return os.fsdecode(file.read_bytes()).removesuffix("\n").split("\n")


def _unescaped(path: str) -> str:
    """The list of mounts has spaces and backslashes, which systemd's names are full of, in octal."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)
