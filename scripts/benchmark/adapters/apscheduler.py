"""APScheduler 3 with a process pool. It lives inside its client."""

import os

from apscheduler.executors.pool import ProcessPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger

from benchmark import probe
from benchmark.adapters import WORKERS

CRON_FIELDS = ("second", "minute", "hour", "day", "month", "day_of_week")

# By default it drops a run that is over a second late.
scheduler = BackgroundScheduler(timezone="UTC", job_defaults={"misfire_grace_time": None})


def start():
    if os.environ["BENCH_JOB_STORE"] == "sqlite":
        scheduler.add_jobstore("sqlalchemy", engine=_sqlite_engine())
    scheduler.add_executor(ProcessPoolExecutor(WORKERS))
    scheduler.start()


def _sqlite_engine():
    """A write-ahead log is much faster than the default journal, and still synced at each commit."""
    from sqlalchemy import create_engine

    engine = create_engine(f"sqlite:///{probe.FOLDER}/apscheduler.db", connect_args={"timeout": 60})
    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    return engine


def enqueue(body, times=1):
    for _ in range(times):
        scheduler.add_job(probe.perform, args=[body])


def schedule(name, expression, body):
    trigger = CronTrigger(timezone="UTC", **dict(zip(CRON_FIELDS, expression.split(), strict=True)))
    scheduler.add_job(probe.perform, trigger, args=[body], id=name)
