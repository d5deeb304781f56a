"""DBOS on PostgreSQL, through its queues, with short polls. Suspension needs an Enterprise key, so is off."""

import functools
import signal
import sys

import sqlalchemy
from dbos import DBOS, DBOSClient

from benchmark import probe
from benchmark.adapters import WORKERS
from benchmark.adapters.workflows import RESULT_POLL_SECONDS, SLEEP_SECONDS, STEPS, WORKER_POLL_SECONDS

RESUMES_SLEEPERS = True
VERSION = "1"
THREADS = 8  # without a bound, sleepers grow the pool to hundreds


@DBOS.step()
def step(number):
    return number


@DBOS.workflow(name="steps")
def steps(body):
    for number in range(STEPS):
        step(number)
    probe.perform(body)


@DBOS.workflow(name="listener")
def listener():
    probe.count()
    DBOS.recv(timeout_seconds=SLEEP_SECONDS)
    probe.stamp()


@DBOS.workflow(name="sleeper")
async def sleeper():
    """It is async because a plain one would hold a thread."""
    probe.count()
    await DBOS.sleep_async(SLEEP_SECONDS)


def _launch(executor):
    DBOS(
        config={
            "name": "bench",
            "system_database_url": probe.SERVER_URL,
            "application_version": VERSION,
            "executor_id": executor,  # a worker recovers only what was started under its own name
            "enable_otlp": False,
            "log_level": "WARNING",
            "max_executor_threads": THREADS,
            "db_engine_kwargs": {"pool_pre_ping": False},
            "notification_coalesce_sec": 0.001,
            "notification_listener_polling_interval_sec": WORKER_POLL_SECONDS,
        }
    )
    DBOS.launch()


def install():
    _launch("install")
    DBOS.register_queue("work", worker_concurrency=THREADS, polling_interval_sec=WORKER_POLL_SECONDS)
    DBOS.destroy()


@functools.cache
def _engine():
    return sqlalchemy.create_engine(probe.SERVER_URL.replace("postgresql:", "postgresql+psycopg:"))


@functools.cache
def _client():
    return DBOSClient(system_database_engine=_engine())


def _options(workflow, queue="work"):
    return {"workflow_name": workflow, "queue_name": queue, "app_version": VERSION}


def enqueue(body, times=1):
    for _ in range(times):
        _client().enqueue(_options("steps"), body)


def _enqueue_many(options, arguments, size):
    """In one transaction, with the statistics that autovacuum would gather from a queue in use."""
    with _engine().begin() as connection:
        for _ in range(size):
            _client().enqueue_in_transaction(connection, options, *arguments)
        connection.exec_driver_sql("ANALYZE dbos.workflow_status")


def enqueue_many(body, size):
    _enqueue_many(_options("steps"), [body], size)


def complete():
    _client().enqueue(_options("steps"), "count").get_result(polling_interval_sec=RESULT_POLL_SECONDS)


def put_to_sleep(size):
    _enqueue_many(_options("sleeper", "sleepers"), [], size)


def listen():
    return _client().enqueue(_options("listener")).workflow_id


def send(workflow_id):
    _client().send(workflow_id, 1)


def commands():
    return [[sys.executable, "-m", __name__, f"worker-{number}"] for number in range(WORKERS)]


if __name__ == "__main__":
    _launch(sys.argv[1])
    # A sleeper keeps its place in its queue, so theirs has no limit. Its slow poll costs other rows nothing.
    DBOS.register_queue("sleepers", polling_interval_sec=0.5)
    signal.pause()
