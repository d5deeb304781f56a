"""Ours with a very long queue."""

import bisect
import os
import subprocess
import time

from benchmark import probe, processes
from benchmark.adapters import ours
from benchmark.workloads import batches, percentiles

ARGUMENT_BYTES = 1024
TICK_SECONDS = 0.1  # of the job in benchmark.jobs.ticking
QUIET_SECONDS = 3
LISTINGS = (
    ["runs", "--json", "--state", "queued", "--limit", "10000"],
    ["runs", "--json", "--job", "perform", "--state", "failed"],  # matches nothing, so may scan everything
    ["jobs", "--json"],
    ["queues", "--json"],
    ["status"],
)


def sched(*arguments):
    subprocess.run([ours.program("sched"), *arguments], check=True, stdout=subprocess.DEVNULL)


def _fill(runs):
    for size in batches(runs):
        ours.perform.enqueue_many([("count", os.urandom(ARGUMENT_BYTES)) for _ in range(size)])


def backlog(rig, runs):
    """Queue the runs with no worker, restart, and drain them."""
    rig.warm_up()
    rig.stop()
    rig.start(workers=0)
    ours.enqueue("stamp")
    _fill(runs)
    filling_mib = processes.peak_rss_mib(rig.launched[0].pid)
    rig.stop()

    target, began = probe.counted() + runs, time.time()
    rig.launch()
    first = rig.wait_for_stamp(1).at
    drained = rig.wait_for_count(target, timeout=1200)
    return {
        "ms": 1000 * (first - began),
        "per_second": runs / (drained - first),
        "mib": max(filling_mib, processes.peak_rss_mib(rig.launched[0].pid)),
    }


def upkeep(rig, runs):
    """The lateness of an interval job while a held backlog is listed, cancelled and deleted."""
    rig.warm_up(module="benchmark.jobs.ticking")
    sched("pause", "--queue", "default")
    _fill(runs)
    rig.settle()
    chores = {
        "quiet": lambda: time.sleep(QUIET_SECONDS),
        "list": lambda: [sched(*listing) for listing in LISTINGS],
        "cancel": lambda: sched("cancel", "--job", "perform", "--state", "queued"),
        "prune": lambda: sched("delete", "--job", "perform", "--state", "cancelled"),
    }
    figures = {}
    for name, chore in chores.items():
        began = time.time()
        chore()
        ended = time.time()
        delays = slot_delays(rig, began, ended)
        figures |= {f"{name}_{key}": value for key, value in percentiles(delays).items()}
        figures[f"{name}_seconds"] = ended - began
    return figures | {"mib": processes.peak_rss_mib(rig.launched[0].pid)}


def slot_delays(rig, began, ended):
    """A slot that was skipped is as late as the next run, so that a stall cannot hide."""
    rig.wait_until(lambda: probe.stamps()[-1].due > ended + TICK_SECONDS, "the next tick", step=0.05)
    ticks = probe.stamps()
    anchor = ticks[0].due
    numbers = [round((tick.due - anchor) / TICK_SECONDS) for tick in ticks]
    slots = range(int((began - anchor) / TICK_SECONDS) + 1, int((ended - anchor) / TICK_SECONDS) + 2)
    return [ticks[bisect.bisect_left(numbers, n)].at - (anchor + n * TICK_SECONDS) for n in slots]
