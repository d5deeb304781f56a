"""Conditions that take minutes to be told, with the waits cut short."""

import os
import signal

import pytest

from sched_jobs import Client, every
from sched_supervisor.alerts import incidents, watch
from tests.harness import wait_until

JOBS = """
from sched_jobs import context, job

@job
def hog():
    context().cancelled.wait()

@job
def tick():
    pass
"""


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(incidents, "CALM", 0)
    monkeypatch.setattr(watch, "STARVED_SECONDS", 0)


def told(watcher, words):
    return wait_until(lambda: [notice for notice in watcher.look() if words in notice.title], what=words)[0]


def test_a_schedule_whose_run_finds_no_free_worker_is_told_with_the_cause(supervisor):
    client = supervisor.serve(JOBS, workers=1).client
    watcher, hog = watch.Watch(client), client.enqueue("jobs.hog")
    wait_until(lambda: hog.status().state == "running")
    client.schedule("jobs.tick", "often", every("50ms"))
    assert "is busy" in told(watcher, "The schedule of jobs.tick is not running").body
    client.unschedule("jobs.tick", "often")
    hog.cancel()
    assert told(watcher, "jobs.tick no longer waits").good


def test_a_supervisor_that_stalls_is_told_and_so_is_its_return(supervisor):
    watcher = watch.Watch(Client(supervisor.serve(JOBS, workers=1).state, timeout=0.3))
    os.kill(supervisor.pid, signal.SIGSTOP)
    assert not told(watcher, "does not answer").good
    os.kill(supervisor.pid, signal.SIGCONT)
    assert told(watcher, "answers again").good
