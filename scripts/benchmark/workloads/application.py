"""What a web application meets: outages, transactions, and a database as its only address."""

import multiprocessing
import os
import signal

import sqlalchemy
from sqlalchemy.orm import Session

from benchmark import probe
from benchmark.adapters.ours import perform
from benchmark.workloads import durations, percentiles
from benchmark.workloads.throughput import timed


def _enqueue_times(samples):
    return list(durations(lambda: perform.enqueue("count"), samples))


def outage(rig, how, samples, clients=1):
    """Each client is a process that enqueues without a pause, after the supervisor has had this signal."""
    rig.warm_up()
    rig.launched[0].send_signal(signal.Signals[how])
    with multiprocessing.get_context("fork").Pool(clients) as pool:
        return percentiles(
            seconds for each in pool.map(_enqueue_times, [samples] * clients) for seconds in each
        )


def backlog(rig, runs):
    """From the launch of the supervisor to the last job."""
    rig.warm_up()
    rig.stop()
    _enqueue_times(runs)
    return timed(rig, runs, rig.launch)


def transactions(rig, runs):
    """Each enqueue has a transaction of its own, in the store's database or else in a SQLite one."""
    url = (probe.SERVER_URL or f"sqlite:///{probe.FOLDER}/app.db").replace(
        "postgresql:", "postgresql+psycopg:"
    )
    engine = sqlalchemy.create_engine(url)

    def submit():
        for _ in range(runs):
            with Session(engine) as session, session.begin():
                perform.using(connection=session).enqueue("count")

    rig.warm_up()
    return timed(rig, runs, submit)


def through_database(rig, runs):
    rig.warm_up()
    os.environ["SCHED_ADDRESS"] = probe.SERVER_URL
    rate = timed(rig, runs, lambda: _enqueue_times(runs))
    return rate | percentiles(durations(lambda: perform.enqueue("count").result(timeout=30), runs // 10))
