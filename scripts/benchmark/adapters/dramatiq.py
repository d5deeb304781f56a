"""Dramatiq on Redis. Its prefetch and polling are set by the variables in systems.py."""

import sys

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmark import probe
from benchmark.adapters import WORKERS

THREADS = 8  # its default, which lets acknowledgements share Redis's syncs

dramatiq.set_broker(RedisBroker(url=probe.SERVER_URL))
perform = dramatiq.actor(probe.perform)


def enqueue(body, times=1):
    for _ in range(times):
        perform.send(body)


def commands():
    return [[sys.executable, "-m", "dramatiq", __name__, f"--processes={WORKERS}", f"--threads={THREADS}"]]
