"""An interval job that records its own lateness, and a job to compete with it."""

import time

from benchmark import probe
from benchmark.adapters.ours import perform as perform
from sched_jobs import context, every, job


@job(every("100ms"), queue="ticks")
def tick():
    probe.stamp(due=context().scheduled_for.timestamp())


@job
def work():
    began = time.time()
    time.sleep(0.05)
    return began
