"""PgQueuer on asyncpg and uvloop, with durable tables and large batches."""

import functools
import sys

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, PgQueuer, Queries

from benchmark import probe
from benchmark.adapters import WORKERS

DEQUEUE_BATCH = 100
ANALYZED_BACKLOG = 3000

loop = uvloop.new_event_loop()


@functools.cache
def _driver():
    async def connect():
        return AsyncpgDriver(await asyncpg.connect(probe.SERVER_URL))

    return loop.run_until_complete(connect())


@functools.cache
def _queries():
    return Queries(_driver())


def install():
    """Create the tables, with the statistics that autovacuum would gather from a queue in use."""
    loop.run_until_complete(_queries().install())
    enqueue_many("count", ANALYZED_BACKLOG)
    loop.run_until_complete(_driver().execute("ANALYZE; DELETE FROM pgqueuer"))


def enqueue(body, times=1):
    async def calls(queries):
        for _ in range(times):
            await queries.enqueue("perform", body.encode())

    loop.run_until_complete(calls(_queries()))


def enqueue_many(body, size):
    loop.run_until_complete(_queries().enqueue(["perform"] * size, [body.encode()] * size, [0] * size))


def commands():
    return [[sys.executable, "-m", __name__]] * WORKERS


async def _work(driver):
    queuer = PgQueuer(driver)

    @queuer.entrypoint("perform")
    async def perform(job):
        probe.perform(job.payload.decode())

    await queuer.run(batch_size=DEQUEUE_BATCH)


if __name__ == "__main__":
    loop.run_until_complete(_work(_driver()))
