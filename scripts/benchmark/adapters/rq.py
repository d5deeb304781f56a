"""RQ with its standard worker, which forks for each job and so sees that job's death at once."""

import sys

from redis import Redis
from rq import Queue, Retry

from benchmark import probe
from benchmark.adapters import WORKERS

queue = Queue(connection=Redis.from_url(probe.SERVER_URL))


def enqueue(body, times=1):
    retry = Retry(max=3) if body == "linger" else None  # only the job that gets killed pays for retries
    for _ in range(times):
        queue.enqueue(probe.perform, body, result_ttl=0, retry=retry)


def enqueue_many(body, size):
    queue.enqueue_many([Queue.prepare_data(probe.perform, [body], result_ttl=0) for _ in range(size)])


def commands():
    # Naming the job's module as the configuration imports it before the fork, not in every job.
    worker = [sys.executable, "-m", "rq.cli", "worker", "--config", probe.__name__]
    return [[*worker, "--quiet", "--url", probe.SERVER_URL]] * WORKERS
