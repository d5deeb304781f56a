"""Ours alone, through each interface and feature."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmark import probe
from benchmark.jobs import varied
from benchmark.processes import BenchError
from benchmark.workloads import batches, durations, percentiles
from benchmark.workloads.scale import sched
from benchmark.workloads.throughput import timed


def _timed(rig, runs, submit, **options):
    rig.warm_up(module=varied.__name__, **options)
    return timed(rig, runs, submit)


def feature(rig, job, runs, **options):
    """Bulk calls for one of the varied jobs. The options go to the supervisor."""

    def submit():
        for size in batches(runs):
            getattr(varied, job).enqueue_many([()] * size)

    return _timed(rig, runs, submit, **options)


def single_calls(rig, job, runs):
    return _timed(rig, runs, lambda: [getattr(varied, job).enqueue() for _ in range(runs)])


def large_arguments(rig, runs, size):
    argument = os.urandom(size)
    return _timed(rig, runs, lambda: [varied.perform.enqueue("count", argument) for _ in range(runs)])


def many_jobs(rig, runs_each):
    def submit():
        for job in varied.many:
            job.enqueue_many([()] * runs_each)

    return _timed(rig, runs_each * len(varied.many), submit)


def limit_keys(rig, keys, runs_each):
    def submit():
        for key in range(keys):
            varied.one_at_a_time.using(limit_key=f"host-{key}").enqueue_many([()] * runs_each)

    return _timed(rig, keys * runs_each, submit)


def asyncio_calls(rig, runs, tasks):
    async def caller():
        for _ in range(runs // tasks):
            await varied.perform.aenqueue("count")

    async def callers():
        await asyncio.gather(*(caller() for _ in range(tasks)))

    return _timed(rig, runs // tasks * tasks, lambda: asyncio.run(callers()))


def asyncio_bulk(rig, runs):
    async def caller():
        for size in batches(runs):
            await varied.perform.aenqueue_many([("count",)] * size)

    return _timed(rig, runs, lambda: asyncio.run(caller()))


def command(rig, arguments, samples):
    """The whole life of a `sched` command, its interpreter's start included."""
    rig.warm_up()
    return percentiles(durations(lambda: sched(*arguments), samples))


def embedded(rig, jobs, ticks):
    """`Scheduler` in this process, with every job due at every tick."""
    from sched_supervisor import Scheduler

    scheduler = Scheduler()
    for number in range(jobs):
        scheduler.every(f"job-{number}", 1, probe.count)
    began = time.time()
    for tick in range(1, ticks + 1):
        scheduler.run_pending(int(began) + tick)
    seconds = time.time() - began
    if probe.counted() != jobs * ticks:
        raise BenchError(f"{probe.counted():,} runs of {jobs * ticks:,} took place")
    return {"per_second": jobs * ticks / seconds}


def fixture(rig):
    """A whole pytest process."""
    test = Path(varied.__file__).with_name("yearly.py")
    command = [sys.executable, "-m", "pytest", "-c", os.devnull, "-p", "no:cacheprovider", test]
    return percentiles(durations(lambda: subprocess.run(command, check=True, capture_output=True), 1))
