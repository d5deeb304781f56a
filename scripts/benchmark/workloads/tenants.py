"""Ours with many tenants, or with one that floods the queue."""

import time

from benchmark.jobs import ticking, varied
from benchmark.workloads import percentiles
from benchmark.workloads.scale import slot_delays
from benchmark.workloads.throughput import timed
from sched_jobs import Client

BACKLOG_RUNS = 2000


def _flood(rig):
    rig.warm_up(module=ticking.__name__)
    ticking.work.using(limit_key="noisy").enqueue_many([()] * BACKLOG_RUNS)


def slots_beside_a_backlog(rig, seconds):
    _flood(rig)
    began = time.time()
    time.sleep(seconds)
    return percentiles(slot_delays(rig, began, time.time()))


def quiet_tenant(rig, samples):
    """From the enqueue to the start of a run of the job that another tenant has flooded."""

    def wait(number):
        began = time.time()
        return ticking.work.using(limit_key=f"quiet-{number}").enqueue().result() - began

    _flood(rig)
    return percentiles(map(wait, range(samples)))


def drain(rig, keys, runs_each):
    """The runs are queued behind a pause, so that all the keys wait at once."""
    rig.warm_up(module=varied.__name__)
    Client().pause()
    for key in range(keys):
        varied.no_op.using(limit_key=f"tenant-{key}").enqueue_many([()] * runs_each)
    return timed(rig, keys * runs_each, Client().resume)


def debounced(rig, calls, keys):
    """Nearly every call joins a run, so the figure counts calls and not runs."""
    rig.warm_up(module=varied.__name__)
    began = time.time()
    for number in range(calls):
        varied.no_op.using(unique=f"product-{number % keys}", debounce="1h").enqueue()
    return {"per_second": calls / (time.time() - began)}
