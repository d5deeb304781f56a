"""Threads that a library has started outside Python are lost in a fork, and work for them waits for ever.

Most such libraries mend that themselves, as OpenBLAS and Arrow do, and nothing shows which. So a template
deals only with those that are known not to.
"""

import ctypes
import re
from contextlib import suppress
from pathlib import Path

_LIBRARIES = {"polars-0": "Polars", "tokio-r": "Tokio", "grpc_": "gRPC", "rdk:": "librdkafka"}
"""The names of their threads begin so."""
_OMP_PAUSE_HARD = 2


def end_openmp_threads() -> None:
    """GNU OpenMP starts new ones when it next needs them. Each wheel may bring a copy of it."""
    for path in set(re.findall(r"/.*/libgomp[^/\n]*", Path("/proc/self/maps").read_text(errors="replace"))):
        with suppress(OSError, AttributeError):  # Before GCC 9 it had no such function.
            ctypes.CDLL(path).omp_pause_resource_all(_OMP_PAUSE_HARD)


def native_hazards() -> list[str]:
    names = []
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # It has ended.
            names.append((task / "comm").read_text(errors="replace"))
    return [
        f"the threads of {library}, which an import has used"
        for start, library in _LIBRARIES.items()
        if any(name.startswith(start) for name in names)
    ]
