"""sched-supervisor, on its default settings."""

import os
import sys

from benchmark import probe
from benchmark.adapters import WORKERS
from sched_jobs import cron, job

perform = job(name="perform")(probe.perform)


def enqueue(body, times=1):
    for _ in range(times):
        perform.enqueue(body)


def enqueue_many(body, size):
    perform.enqueue_many([(body, number) for number in range(size)])  # equal calls are stored faster


def round_trip(body):
    perform.enqueue(body).result(timeout=30)


def schedule(name, expression, body):
    perform.schedule(name, cron(expression, tz="UTC"), args=(body,))


def program(name):
    return os.path.join(os.path.dirname(sys.executable), name)


def commands(module=__name__, workers=WORKERS, flags=()):
    store = ["--store", probe.SERVER_URL] if probe.SERVER_URL else []
    return [[program("sched-supervisor"), module, "--workers", str(workers), *store, *flags]]


def is_ready():
    import subprocess  # not at the top, where it would count towards each worker's start-up

    return subprocess.run([program("sched"), "status"], capture_output=True).returncode == 0
