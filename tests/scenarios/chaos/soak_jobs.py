"""The jobs of a soak: one for each part of the supervisor that could hoard something."""

import asyncio
import os
import time

from sched_jobs import Retry, context, cron, every, job


@job(name="echo")
def echo(value):
    return value


@job(name="chatty")
def chatty(lines):
    for line in range(lines):
        print(f"line {line}")
        context().progress(line, lines)
    context().emit(f"run:{context().run_id}", "done", {"lines": lines})


@job(name="flaky", retry=Retry(attempts=3, backoff="50ms"))
def flaky():
    if context().attempt < 3:
        raise RuntimeError("not yet")


@job(name="fetch", concurrency=2, rate="20/s")
async def fetch():
    await asyncio.sleep(0.01)


@job(name="crash", queue="rough")
def crash():
    if context().attempt == 1:
        os._exit(1)


@job(name="hang", queue="rough", timeout="100ms", retry=2)
def hang():
    if context().attempt == 1:
        time.sleep(60)


@job(every("200ms"), name="tick")
def tick():
    pass


@job(cron("* * * * * *"), name="overlap")
async def overlap():
    await asyncio.sleep(1.5)
