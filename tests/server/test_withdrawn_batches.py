"""A batch travels to an idle worker during its commit. If that fails, none of its runs may start."""

import os
import signal

import pytest

from sched_jobs import StoreFailed
from tests.harness import PATIENCE, wait_until
from tests.server.steps import steps

JOBS = pytest.mark.parametrize("job", ["jobs.step", "jobs.async_step"])


def enqueue_in_vain(supervisor, job, number):
    with supervisor.failing_writes(), pytest.raises(StoreFailed):
        supervisor.client.enqueue(job, number)
    wait_until(lambda: not supervisor.client.health() and supervisor.worker_pids())


@JOBS
def test_a_run_whose_commit_failed_never_starts_and_the_next_takes_its_place(host, job):
    workers = host.start("jobs", workers=1).worker_pids()
    for number in 1, 2, 3:
        enqueue_in_vain(host, job, -number)
        assert host.client.enqueue(job, number).wait(PATIENCE).attempts == 1
    assert steps(host) == [1, 2, 3]
    assert host.worker_pids() == workers


@JOBS
def test_a_frozen_worker_tells_withdrawn_batches_from_committed_ones_when_it_thaws(host, job):
    (worker,) = host.start("jobs", workers=1).worker_pids()
    os.kill(worker, signal.SIGSTOP)
    for number in -1, -2:
        enqueue_in_vain(host, job, number)
    run = host.client.enqueue(job, 1)
    os.kill(worker, signal.SIGCONT)
    assert run.wait(PATIENCE).attempts == 1
    assert steps(host) == [1]


def test_a_worker_whose_batch_was_withdrawn_still_stops_in_good_order(host):
    enqueue_in_vain(host.start("jobs", workers=1), "jobs.step", -1)
    assert host.stop() == 0
    assert host.lines("trace") == ["shutdown"]
    assert not steps(host)
