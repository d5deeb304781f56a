"""A supervisor with no workers of its own, and many remote ones on loopback."""

import os
import subprocess
import time
from pathlib import Path

import psutil

from benchmark import probe, processes, servers
from benchmark.adapters import ours
from benchmark.jobs import varied
from benchmark.workloads import batches
from sched_jobs import Client

IDLE_SECONDS = 5
BOOT_SECONDS = 600


def cost(rig, pools, workers):
    """The CPU time of all the supervisor's threads, enqueuing included. PostgreSQL's own is not in it."""
    _connect(rig, pools, workers)
    supervisor = psutil.Process(rig.launched[0].pid)
    figures = {"cpu_percent": 100 * _cpu_during(supervisor, time.sleep, IDLE_SECONDS) / IDLE_SECONDS}
    loads = {"batched": (varied.no_op, 100_000), "single": (varied.sleep_100ms, 50 * pools * workers)}
    for load, (job, runs) in loads.items():
        _drain(rig, job, 2 * pools * workers)
        seconds = _cpu_during(supervisor, _drain, rig, job, runs)
        figures[f"{load}_cpu_microseconds"] = 1e6 * seconds / runs
        figures[f"{load}_runs_per_core_second"] = runs / seconds
    return figures


def _connect(rig, pools, workers):
    address = f"tcp://{servers.HOST}:{servers.free_port()}"
    rig.start(module=varied.__name__, workers=0, flags=["--listen", address])
    making = [ours.program("sched"), "keys", "add", "bench", "--role", "worker"]
    env = os.environ | {
        "SCHED_KEY": subprocess.run(making, check=True, capture_output=True, text=True).stdout
    }
    command = [ours.program("sched-worker"), varied.__name__, "--connect", address, "--workers", str(workers)]
    for started in range(1, pools + 1):  # one by one, or their boots would starve each other's heartbeats
        rig.launched.append(processes.spawn(command, Path(probe.FOLDER, "pools.log"), env=env))
        rig.wait_until(
            lambda target=started * workers: Client().status().workers == target,
            "the workers to boot",
            timeout=BOOT_SECONDS,
            step=0.1,
        )
    rig.settle()


def _drain(rig, job, runs):
    target = probe.counted() + runs
    for size in batches(runs):
        job.enqueue_many([()] * size)
    rig.wait_until(lambda: probe.counted() >= target, f"{runs:,} runs", timeout=600, step=0.05)
    rig.wait_until(lambda: not Client().status().runs["running"], "the last runs to be recorded", step=0.05)


def _cpu_during(process, action, *arguments):
    before = sum(process.cpu_times()[:2])
    action(*arguments)
    return sum(process.cpu_times()[:2]) - before
