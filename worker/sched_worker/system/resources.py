"""These functions ask the system how much this process may use."""

import math
import os
import resource
import sys

from .cgroups import cpu_quota

_DESCRIPTORS = 10_240


def allow_many_descriptors() -> int:
    """Each worker takes seven, and each waiting client one. Returns how many there may be."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:
        soft = min(hard, _DESCRIPTORS) if hard >= 0 else _DESCRIPTORS
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return soft if soft >= 0 else _DESCRIPTORS


def usable_cpus() -> int:
    """A quota is rounded up, so that all of it can be used."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0))
    return min(allowed, math.ceil(cpu_quota() or allowed))
