"""Many jobs that are all due at one instant."""

import os

from benchmark import probe
from benchmark.adapters.ours import perform as perform
from sched_jobs import cron, job

for number in range(int(os.environ["BENCH_JOBS"])):
    name = f"job_{number}"
    globals()[name] = job(cron(os.environ["BENCH_CRON"], tz="UTC"), name=name)(probe.count)
