"""How soon a workflow goes on, and what it costs while it sleeps or when it is large."""

import random
import statistics
import time

from benchmark import probe, processes
from benchmark.processes import BenchError
from benchmark.workloads import batches, percentiles
from benchmark.workloads.response import relaunch


def _gaps(samples):
    """Uneven pauses keep clear of any polling rhythm."""
    gaps = random.Random(0)
    return [gaps.uniform(0.03, 0.06) for _ in range(samples)]


def round_trip(rig, samples):
    """From the enqueue call until the caller has the result."""
    rig.warm_up()
    delays = []
    for gap in _gaps(samples):
        time.sleep(gap)
        began = time.perf_counter()
        rig.adapter.complete()
        delays.append(time.perf_counter() - began)
    return percentiles(delays)


def message(rig, samples):
    """From the send call to the line after the wait, in a workflow that was already waiting."""
    rig.warm_up()
    delays = []
    for number, gap in enumerate(_gaps(samples), 1):
        started = probe.counted() + 1
        address = rig.adapter.listen()
        rig.wait_for_count(started)
        time.sleep(gap)
        sent = time.time()
        rig.adapter.send(address)
        delays.append(rig.wait_for_stamp(number).at - sent)
    return percentiles(delays)


def asleep(rig, workflows, restarts, needs_supervisor=False):
    """Memory and restarts, first with no sleepers and then with that many. No database server is counted.

    The memory for each is what the second half adds, because the first also fills caches of a fixed size.
    """
    rig.warm_up()
    empty_seconds = _restart_seconds(rig, restarts, needs_supervisor)
    empty_mib = _settled_mib(rig)

    half = workflows // 2
    _put_to_sleep(rig, workflows - half)
    half_mib = _settled_mib(rig)
    _put_to_sleep(rig, half)
    full_mib = _settled_mib(rig)

    resumed = workflows if getattr(rig.adapter, "RESUMES_SLEEPERS", False) else 0
    full_seconds = _restart_seconds(rig, restarts, needs_supervisor, resumed)
    return {
        "empty_mib": empty_mib,
        "mib": full_mib,
        "restarted_mib": _settled_mib(rig),
        "empty_ms": 1000 * empty_seconds,
        "ms": 1000 * full_seconds,
        "slowdown": full_seconds / empty_seconds,
        # Where sleepers cost nothing, noise would put these below zero half the time.
        "bytes_each": max(0, full_mib - half_mib) * 2**20 / half,
        "microseconds_each": max(0, full_seconds - empty_seconds) * 1e6 / workflows,
    }


def _put_to_sleep(rig, workflows):
    target = probe.counted() + workflows
    for size in batches(workflows):
        rig.adapter.put_to_sleep(size)
    rig.wait_for_count(target, timeout=600)


def _settled_mib(rig):
    rig.settle()
    time.sleep(1)  # for the commits that follow the last counts
    return processes.pss_mib(rig.members(with_server=False))


def _restart_seconds(rig, restarts, needs_supervisor, resumed=0):
    """From the launch until a queued workflow has run, and that many sleepers are back in their sleep."""
    times = []
    for _ in range(restarts):
        target = probe.counted() + resumed
        began, ended = relaunch(rig, needs_supervisor)
        if resumed:
            ended = max(ended, rig.wait_for_count(target, timeout=600))
        times.append(ended - began)
        rig.settle()
    return statistics.median(times)


def large(rig, workflow, steps):
    """One of our workflows that adds up the numbers of that many steps, from enqueue to result."""
    rig.warm_up()
    began = time.perf_counter()
    total = getattr(rig.adapter, workflow).enqueue(steps).result(timeout=rig.adapter.RESULT_SECONDS)
    seconds = time.perf_counter() - began
    if total != sum(range(steps)):
        raise BenchError(f"the workflow returned {total!r}, which is not the sum of its steps")
    return {"ms": 1000 * seconds, "microseconds_each": 1e6 * seconds / steps}
