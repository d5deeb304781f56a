"""Huey with process workers, on Redis or on SQLite with a sync at each commit."""

import sys

from huey import RedisHuey, SqliteHuey

from benchmark import probe
from benchmark.adapters import WORKERS

# On SQLite, Huey polls, and by default backs off to 10 s. On Redis it blocks instead.
POLL_SECONDS = "0.01"

if probe.SERVER_URL:
    app = RedisHuey(url=probe.SERVER_URL, results=False)
else:
    app = SqliteHuey(filename=f"{probe.FOLDER}/huey.db", fsync=True, results=False, timeout=60)

perform = app.task()(probe.perform)


def enqueue(body, times=1):
    for _ in range(times):
        perform(body)


def commands():
    consumer = [sys.executable, "-m", "huey.bin.huey_consumer", f"{__name__}.app", "--quiet"]
    polling = [] if probe.SERVER_URL else ["--delay", POLL_SECONDS, "--max-delay", POLL_SECONDS]
    return [[*consumer, "--worker-type", "process", "--workers", str(WORKERS), *polling]]
