"""flexiq on SQLite, with short polls and large claims. It has no messages, and does not sync its commits."""

import logging
import sys

from flexiq import Queue, current_job

from benchmark import probe
from benchmark.adapters import WORKERS
from benchmark.adapters.workflows import RESULT_POLL_SECONDS, SLEEP_SECONDS, STEPS

logging.disable(logging.INFO)
# Two threads do as well as two processes. With push_dispatch, a call from another process waits for 2 s.
app = Queue(
    db_path=f"{probe.FOLDER}/flexiq.db",
    workers=WORKERS,
    scheduler_poll_interval_ms=1,
    scheduler_batch_size=64,
)


@app.task(name="steps")
def steps(body):
    for number in range(STEPS):
        current_job.step.run(f"step-{number}", lambda number=number: number)
    probe.perform(body)


@app.task(name="sleeper")
def sleeper():
    probe.count()
    current_job.step.sleep(SLEEP_SECONDS, name="sleep")


def enqueue(body, times=1):
    for _ in range(times):
        steps.delay(body)


def enqueue_many(body, size):
    app.enqueue_many("steps", [(body,)] * size)


def complete():
    steps.delay("count").result(poll_interval=RESULT_POLL_SECONDS, max_poll_interval=RESULT_POLL_SECONDS)


def put_to_sleep(size):
    app.enqueue_many("sleeper", [()] * size)


def commands():
    return [[sys.executable, "-m", __name__]]


if __name__ == "__main__":
    app.run_worker()
