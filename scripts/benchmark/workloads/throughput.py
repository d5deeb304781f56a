"""Runs a second, from the first enqueue to the last job, with the workers already up."""

import importlib
import multiprocessing
import time

from benchmark import probe, syncs
from benchmark.workloads import batches


def timed(rig, runs, submit):
    """Call submit(), which causes that many runs, and wait for the last of them."""
    target, syncs_before, began = probe.counted() + runs, syncs.so_far(), time.time()
    submit()
    figures = {"per_second": runs / (rig.wait_for_count(target) - began)}
    if syncs_before is not None:
        rig.settle()  # the syncs that record the last runs come after their bodies
        figures["syncs_per_run"] = (syncs.so_far() - syncs_before) / runs
    return figures


def bulk(rig, runs):
    def submit():
        for size in batches(runs):
            rig.adapter.enqueue_many("count", size)

    rig.warm_up()
    return timed(rig, runs, submit)


def single(rig, runs):
    rig.warm_up()
    return timed(rig, runs, lambda: rig.adapter.enqueue("count", runs))


def concurrent(rig, runs, clients):
    """Single calls from several processes, which have all connected before the clock starts."""
    rig.warm_up()
    spawning = multiprocessing.get_context("spawn")
    go, share, connected = spawning.Event(), runs // clients, probe.counted() + clients
    for _ in range(clients):
        spawning.Process(target=_client, args=(rig.adapter.__name__, share, go)).start()
    rig.wait_for_count(connected)
    return timed(rig, share * clients, go.set)


def _client(adapter_name, share, go):
    adapter = importlib.import_module(adapter_name)
    adapter.enqueue("count")
    go.wait()
    adapter.enqueue("count", share)
    time.sleep(3600)  # an interpreter that exits would take a core from the runs that remain
