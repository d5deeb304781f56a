"""PgQueuer on asyncpg and uvloop, with durable tables and large batches."""

import functools
import sys
from datetime import timedelta

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, PgQueuer, Queries
from pgqueuer.core.completion import CompletionWatcher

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


@functools.cache
def _watcher():
    watcher = CompletionWatcher(_driver(), queries=_queries(), debounce=timedelta(0))
    return loop.run_until_complete(watcher.__aenter__())


def round_trip(body):
    async def call(queries, watcher):
        (job_id,) = await queries.enqueue("perform", body.encode())
        await watcher.wait_for(job_id)

    loop.run_until_complete(call(_queries(), _watcher()))


def commands(batch=DEQUEUE_BATCH):
    return [[sys.executable, "-m", __name__, str(batch)]] * WORKERS


async def _work(driver):
    queuer = PgQueuer(driver)

    @queuer.entrypoint("perform")
    async def perform(job):
        probe.perform(job.payload.decode())

    await queuer.run(batch_size=int(sys.argv[1]))


if __name__ == "__main__":
    loop.run_until_complete(_work(_driver()))
