"""One job for each feature of the wide suite."""

import asyncio
import time

from benchmark import probe
from benchmark.adapters.ours import perform as perform
from sched_jobs import Limit, Retry, context, job

no_op = job(name="no_op")(probe.count)
one_at_a_time = job(name="one_at_a_time", concurrency=1)(probe.count)
rate_limited = job(name="rate_limited", rate="2000/s")(probe.count)
shared_limit = job(name="shared_limit", limit=Limit("shared", concurrency=100))(probe.count)
at_most_once = job(name="at_most_once", on_crash="fail")(probe.count)
with_timeout = job(name="with_timeout", timeout="1m")(probe.count)

many = [job(name=f"job_{n}", queue=f"queue-{n % 100}")(probe.count) for n in range(1000)]
globals().update({f"job_{n}": each for n, each in enumerate(many)})


@job
def sleep_1ms():
    time.sleep(0.001)
    probe.count()


@job
def sleep_100ms():
    time.sleep(0.1)
    probe.count()


@job
async def async_no_op():
    probe.count()


@job
async def async_sleep_100ms():
    await asyncio.sleep(0.1)
    probe.count()


@job(retry=Retry(attempts=3, backoff="1ms"))
def third_time_lucky():
    if context().attempt < 3:
        raise ConnectionError("not yet")
    probe.count()


@job
def printing():
    for line in range(10):
        print(f"line {line} of a job that reports on its progress")
    probe.count()
