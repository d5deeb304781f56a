"""The watcher reports a real supervisor's problems and their ends. Its waits are cut short."""

import os
import signal
import sqlite3
import sys
import time
from contextlib import closing, suppress
from typing import get_args

import psutil
import pytest

from sched_jobs import Client, StoreFailed, every
from sched_protocol.records import ProblemKind
from sched_supervisor.alerts import incidents, watch, wording
from tests.harness import TIMEOUT, wait_until
from tests.postgres import running_postgres

JOBS = """
import os
from sched_jobs import context, job, on_boot

@on_boot
def connect():
    if os.path.exists("broken"):
        raise OSError("the database is away")

@job
def hog():
    context().cancelled.wait()

@job(max_crashes=3)
def crash():
    os._exit(1)

@job
def tick():
    pass
"""

IMPATIENT = """
import runpy, signal, sys
from sched_supervisor.core.queries import schedule_health
from sched_supervisor.engine import activity, metrics
from sched_supervisor.server import sidecars
schedule_health._STARVED_SECONDS = activity._LONG_OUTAGE = sidecars._RESTART_SECONDS = 0
def forget(*_):
    metrics._LOOP_SECONDS = sidecars._RECOVERED_SECONDS = 0
signal.signal(signal.SIGUSR2, forget)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
"""Starts a supervisor that judges without waiting, and for which SIGUSR2 makes every death an old one."""
PREFIX = [sys.executable, "-c", IMPATIENT]


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(incidents, "QUIET_SECONDS", 0)
    monkeypatch.setattr(watch, "RECHECK_SECONDS", 0)


def notified(watcher, words):
    return wait_until(lambda: [notice for notice in watcher.poll() if words in notice.title], what=words)[0]


def successor_of(watcher, client):
    successor = watch.Watcher(client)
    successor.incidents.restore(watcher.incidents.copies(), successor.now())
    return successor


def test_a_schedule_whose_run_finds_no_free_worker_is_reported_with_the_cause(supervisor):
    client = supervisor.serve(JOBS, workers=1, prefix=PREFIX).client
    watcher, hog = watch.Watcher(client), client.enqueue("jobs.hog")
    wait_until(lambda: hog.status().state == "running")
    client.schedule("jobs.tick", "often", every("50ms"))
    assert "is busy" in notified(watcher, "The schedule of jobs.tick is not running").body
    client.unschedule("jobs.tick", "often")
    hog.cancel()
    assert notified(watcher, "jobs.tick no longer waits").good


def test_a_supervisor_that_stalls_is_reported_and_so_is_its_return(supervisor):
    watcher = watch.Watcher(Client(supervisor.serve(JOBS, workers=1).state, timeout=0.3))
    os.kill(supervisor.pid, signal.SIGSTOP)
    assert not notified(watcher, "does not answer").good
    os.kill(supervisor.pid, signal.SIGCONT)
    assert notified(watcher, "answers again").good


def test_a_hung_schedule_is_reported_with_its_run_and_so_is_the_end_of_the_hang(supervisor):
    client = supervisor.serve(JOBS, workers=1).client
    watcher = watch.Watcher(client)
    client.schedule("jobs.hog", "often", every("50ms"))
    (hung,) = wait_until(lambda: client.runs(job="jobs.hog", state="running"))
    assert f"Run {hung.id} " in notified(watcher, "The schedule of jobs.hog is not running: a run hangs").body
    client.pause("jobs.hog")
    client.cancel(hung.id)
    assert notified(watcher, "jobs.hog no longer hangs").good


def test_a_crash_loop_is_reported_and_so_is_its_end(supervisor):
    client = supervisor.serve(JOBS, workers=1, prefix=PREFIX).client
    watcher = watch.Watcher(client)
    client.enqueue("jobs.crash")
    assert not notified(watcher, "jobs.crash is in a crash loop").good
    os.kill(supervisor.pid, signal.SIGUSR2)
    assert notified(watcher, "jobs.crash has stopped crashing").good


def test_slots_missed_while_the_supervisor_was_down_are_reported(supervisor):
    supervisor.serve(JOBS, workers=1).client.schedule("jobs.tick", "often", every("50ms"))
    supervisor.stop()
    watcher = watch.Watcher(supervisor.restart().client)
    assert "while the supervisor was down" in notified(watcher, "jobs.tick missed slots").body
    assert notified(watcher, "jobs.tick recovered from missed slots").good


def test_a_store_that_refuses_writes_is_reported_and_so_is_its_return(supervisor):
    client = supervisor.serve(JOBS, workers=1).client
    watcher = watch.Watcher(client)
    with supervisor.failing_writes():
        with pytest.raises(StoreFailed):
            client.enqueue("jobs.tick")
        assert "I/O error" in notified(watcher, "The store refuses writes").body
    assert notified(watcher, "The store takes writes again").good


def test_a_database_that_is_down_is_reported_without_waiting_for_it(supervisor):
    with running_postgres() as server:
        supervisor.serve(JOBS, "--store", server.url(), workers=1)
        watcher = watch.Watcher(Client(supervisor.state, timeout=TIMEOUT))
        watcher.poll()
        server.stop(crash=True)
        wait_until(supervisor.client.health)
        began = time.monotonic()
        assert [notice.title for notice in watcher.poll() + watcher.poll()] == ["The store refuses writes"]
        assert time.monotonic() - began < TIMEOUT
        server.start()
        assert notified(watcher, "The store takes writes again").good
        supervisor.stop()


def test_a_request_that_was_refused_in_the_inbox_is_reported(supervisor):
    supervisor.serve(JOBS, workers=1).kill()
    supervisor.client.enqueue("jobs.tock")
    watcher = watch.Watcher(supervisor.restart().client)
    assert "no job named jobs.tock" in notified(watcher, "Enqueues are not getting out of an inbox").body


def test_workers_that_cannot_boot_are_reported_with_the_cause_and_so_is_their_return(supervisor):
    watcher = watch.Watcher(supervisor.serve(JOBS, workers=1).client)
    broken = supervisor.write("broken", "")
    os.kill(supervisor.worker_pids()[0], signal.SIGKILL)
    assert "the database is away" in notified(watcher, "Workers cannot boot").body
    broken.unlink()
    assert notified(watcher, "Workers boot again").good


def test_runs_that_no_worker_can_take_are_reported_until_they_are_gone(supervisor):
    client = supervisor.serve(JOBS, "--queues", "default", workers=1).client
    watcher, run = watch.Watcher(client), client.using(queue="unserved").enqueue("jobs.tick")
    assert "queue unserved" in notified(watcher, "jobs.tick is not running: no worker has it").body
    run.cancel()
    assert notified(watcher, "jobs.tick no longer waits for a worker").good


def test_a_schedule_that_cannot_be_read_is_reported_until_it_is_replaced(supervisor):
    supervisor.serve(JOBS, workers=1).client.schedule("jobs.tick", "often", every("50ms"))
    supervisor.stop()
    with closing(sqlite3.connect(supervisor.state / "sched.db")) as store, store:
        store.execute("UPDATE schedules SET rule = x'c1'")
    client = supervisor.restart().client
    watcher = watch.Watcher(client)
    assert (
        "often of jobs.tick cannot be read"
        in notified(watcher, "A schedule of jobs.tick is not running").body
    )
    client.schedule("jobs.tick", "often", every("1h"))
    assert notified(watcher, "The schedules of jobs.tick can be read again").good


def test_an_outage_is_reported_once_and_has_no_recovery(supervisor):
    supervisor.serve(JOBS, workers=1, prefix=PREFIX).kill()
    watcher = watch.Watcher(supervisor.restart().client)
    assert "No supervisor served for" in notified(watcher, "The supervisor was down").body
    watcher = successor_of(watcher, supervisor.client)
    assert watcher.poll() + watcher.poll() + watcher.incidents.due(watcher.now() + 2 * 3600) == []


def test_a_dashboard_that_keeps_dying_is_reported_and_so_is_its_return(supervisor):
    client = supervisor.serve(JOBS, "--web", "0", workers=1, prefix=PREFIX).client
    watcher = watch.Watcher(client)

    def kill_the_dashboard():
        for child in psutil.Process(supervisor.pid).children():
            with suppress(psutil.Error):
                if "sched_supervisor.web" in child.cmdline():
                    child.kill()
        return client.health()

    wait_until(kill_the_dashboard)
    assert "times in a row" in notified(watcher, "The dashboard keeps dying").body
    os.kill(supervisor.pid, signal.SIGUSR2)
    assert notified(watcher, "The dashboard has stopped dying").good


def test_a_problem_that_a_new_supervisor_has_yet_to_find_again_has_not_recovered(supervisor, monkeypatch):
    client = supervisor.serve(JOBS, workers=1).client
    watcher = watch.Watcher(client)
    client.enqueue("jobs.crash")
    notified(watcher, "jobs.crash is in a crash loop")
    supervisor.stop()
    monkeypatch.setattr(watch, "SETTLE_SECONDS", 3600)
    watcher = successor_of(watcher, supervisor.restart().client)
    assert not any(notice.good for notice in watcher.poll() + watcher.poll())
    monkeypatch.setattr(watch, "SETTLE_SECONDS", 0)
    notified(watcher, "jobs.crash has stopped crashing")


def test_every_kind_of_problem_has_a_title():
    assert set(get_args(ProblemKind)) - wording.TITLES.keys() == {"late"}  # It is told as "starved".
