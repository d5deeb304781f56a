"""Celery on Redis: the prefork pool, a deep prefetch, and no chatter between workers."""

import sys

from celery import Celery

from benchmark import probe
from benchmark.adapters import WORKERS

app = Celery(broker=probe.SERVER_URL)
app.conf.task_ignore_result = True
app.conf.worker_disable_rate_limits = True
app.conf.worker_prefetch_multiplier = 128

perform = app.task(probe.perform, name="perform")


def enqueue(body, times=1):
    for _ in range(times):
        perform.delay(body)


def commands(workers=WORKERS):
    worker = [sys.executable, "-m", "celery", "--app", __name__, "worker", f"--concurrency={workers}"]
    return [[*worker, "--loglevel=WARNING", "--without-gossip", "--without-mingle", "--without-heartbeat"]]
