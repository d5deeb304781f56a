"""An interval job that records its own lateness."""

from benchmark import probe
from benchmark.adapters.ours import perform as perform
from sched_jobs import context, every, job


@job(every("100ms"), queue="ticks")
def tick():
    probe.stamp(due=context().scheduled_for.timestamp())
