"""Absurd on PostgreSQL, with short polls and large claims."""

import sys
import time
import uuid

import psycopg
from absurd_sdk import Absurd

from benchmark import probe
from benchmark.adapters import WORKERS
from benchmark.adapters.workflows import RESULT_POLL_SECONDS, SLEEP_SECONDS, STEPS, WORKER_POLL_SECONDS

CLAIM_BATCH = 32

connection = psycopg.connect(probe.SERVER_URL, autocommit=True)
app = Absurd(connection)


@app.register_task("steps")
def steps(body, context):
    for number in range(STEPS):
        context.step("step", lambda number=number: number)
    probe.perform(body)


@app.register_task("listener")
def listener(event, context):
    probe.count()
    context.await_event(event)
    probe.stamp()


@app.register_task("sleeper")
def sleeper(_, context):
    probe.count()
    context.sleep_for("sleep", SLEEP_SECONDS)


def install():
    from absurdctl import BUNDLED_SCHEMA_SQL  # not at the top, where it would slow each worker's start

    connection.execute(BUNDLED_SCHEMA_SQL)
    app.create_queue()


def enqueue(body, times=1):
    for _ in range(times):
        app.spawn("steps", body)


def _spawn_many(task, argument, size):
    """In one transaction, with the statistics that autovacuum would gather from a queue in use."""
    with connection.transaction():
        for _ in range(size):
            app.spawn(task, argument)
        connection.execute("ANALYZE absurd.t_default, absurd.r_default")


def enqueue_many(body, size):
    _spawn_many("steps", body, size)


def complete():
    """Absurd's own wait for a result starts with a pause of 50 ms, which cannot be set."""
    task = app.spawn("steps", "count")["task_id"]
    while (state := app.fetch_task_result(task).state) != "completed":
        if state in ("failed", "cancelled"):
            raise RuntimeError(f"the workflow ended as {state}")
        time.sleep(RESULT_POLL_SECONDS)


def put_to_sleep(size):
    _spawn_many("sleeper", None, size)


def listen():
    event = uuid.uuid4().hex  # a name can be emitted only once
    app.spawn("listener", event)
    return event


def send(event):
    app.emit_event(event, 1)


def commands():
    return [[sys.executable, "-m", __name__]] * WORKERS


if __name__ == "__main__":
    app.start_worker(batch_size=CLAIM_BATCH, poll_interval=WORKER_POLL_SECONDS)
