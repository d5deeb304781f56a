"""A run whose commit fails never reaches a worker."""

from contextlib import suppress

import pytest

from sched_jobs import StoreFailed
from sched_protocol.requests import ExplainRun
from tests.harness import TIMEOUT, wait_until
from tests.supervisor.server.steps import steps


def is_writable(supervisor):
    with suppress(StoreFailed):
        supervisor.client.resume()
        return True
    return False


def enqueue_in_vain(supervisor, job, number):
    with supervisor.failing_writes(), pytest.raises(StoreFailed):
        supervisor.client.enqueue(job, number)
    wait_until(lambda: supervisor.worker_pids() and is_writable(supervisor))


@pytest.mark.parametrize("job", ["jobs.step", "jobs.async_step"])
def test_a_run_whose_commit_failed_never_starts_and_the_next_takes_its_place(host, job):
    workers = host.start("jobs", workers=1).worker_pids()
    for number in 1, 2, 3:
        enqueue_in_vain(host, job, -number)
        assert host.client.enqueue(job, number).wait(TIMEOUT).attempts == 1
    assert steps(host) == [1, 2, 3]
    assert host.worker_pids() == workers


def test_an_explanation_blames_the_store_and_not_the_workers(host):
    client = host.start("jobs", workers=1).client
    run = client.using(delay="1h").enqueue("jobs.step", 1)
    with host.failing_writes():
        with pytest.raises(StoreFailed):
            client.enqueue("jobs.step", 2)
        [hold] = client.why("jobs.step").holds
        assert "I/O error" in hold
        assert client.request(ExplainRun(run.id)) == [hold]
