"""A slow disk on any machine: sync_shim.c counts and delays each fsync and fdatasync."""

import os
import struct
import subprocess
from pathlib import Path

from benchmark.servers import find_program

COUNTER = struct.Struct("Q")


def shim_environment(folder, delay):
    """Compile the shim into the folder, and return the variables that load it."""
    library, counter = folder / "sync_shim.so", folder / "syncs"
    source = Path(__file__).with_name("sync_shim.c")
    subprocess.run([find_program("cc", "gcc"), "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    counter.write_bytes(COUNTER.pack(0))
    library.chmod(0o755)  # PostgreSQL may run as another user
    counter.chmod(0o666)
    return {
        "LD_PRELOAD": str(library),
        "BENCH_SYNC_COUNTER": str(counter),
        "BENCH_SYNC_DELAY_NS": str(round(delay * 1e9)),
    }


def so_far():
    """The syncs of all this trial's processes, or None without the shim."""
    counter = os.environ.get("BENCH_SYNC_COUNTER")
    return COUNTER.unpack(Path(counter).read_bytes())[0] if counter else None
