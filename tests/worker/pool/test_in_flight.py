"""What is on its way between a real supervisor and its workers is bounded, and none of it is dropped."""

import os
import signal

import psutil
import pytest

from sched_protocol.limits import MIB
from sched_supervisor.core.state.workers import WINDOW_RUNS
from tests.harness import wait_until

JOBS = """
    import asyncio, fcntl, os, sys, time
    from sched_jobs import job, on_boot

    opened = asyncio.Event()

    @on_boot
    def shrink_pipes():
        if sys.platform == "linux":
            for descriptor in range(3, 100):
                try:
                    fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 4096)
                except OSError:
                    pass

    def note(name):
        with open(name, "a") as file:
            file.write("x\\n")

    @job(stop_grace="20s")
    async def hold(cargo=None):
        await opened.wait()

    @job
    async def release():
        opened.set()

    @job
    async def block():
        note("blocked")
        while not os.path.exists("go"):
            time.sleep(0.01)

    @job
    def hold_thread(cargo):
        while not os.path.exists("go"):
            time.sleep(0.01)

    @job
    async def produce(size):
        note("waiting")
        while not os.path.exists("go"):
            await asyncio.sleep(0.01)
        note("produced")
        return bytes(size)

    @job
    async def cancel_all():
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
"""


def count(client, state):
    return client.status().runs[state]


def memory(supervisor):
    return psutil.Process(supervisor.pid).memory_info().rss


def test_more_runs_than_a_pipe_has_bytes_execute_at_once(supervisor):
    client = supervisor.serve(JOBS, "--async-limit", 100_000, workers=1).client
    client.enqueue_many("jobs.hold", [()] * 10_000)
    wait_until(lambda: count(client, "running") == 10_000)

    client.enqueue("jobs.release")

    wait_until(lambda: count(client, "succeeded") == 10_001)


def test_a_blocked_loop_keeps_none_of_the_runs_that_come_meanwhile_and_loses_none(supervisor):
    client = supervisor.serve(JOBS, "--async-limit", 10_000, workers=1).client
    client.enqueue("jobs.block")
    wait_until(lambda: supervisor.lines("blocked"))
    for _ in range(2 * WINDOW_RUNS):
        client.enqueue("jobs.release")
        assert count(client, "running") <= WINDOW_RUNS  # This also gives each run a message of its own.
    wait_until(lambda: count(client, "running") == 1)

    supervisor.write("go", "")

    wait_until(lambda: count(client, "succeeded") == 2 * WINDOW_RUNS + 1)


def test_runs_that_a_dead_worker_never_took_up_are_charged_no_attempt(supervisor):
    client = supervisor.serve(JOBS, workers=1).client
    client.enqueue("jobs.release").result()
    (worker,) = supervisor.worker_pids()
    os.kill(worker, signal.SIGSTOP)
    wait_until(lambda: psutil.Process(worker).status() == psutil.STATUS_STOPPED)
    with client.events(names="started") as started:
        runs = client.enqueue_many("jobs.release", [()] * 20)
        next(started)

    os.kill(worker, signal.SIGKILL)

    assert {(run.wait().state, run.status().attempts) for run in runs} == {("succeeded", 1)}


@pytest.mark.parametrize("name", ["hold", "hold_thread"])
def test_the_supervisor_keeps_no_arguments_that_a_worker_has(supervisor, name):
    client = supervisor.serve(JOBS, "--threads", 40, workers=1).client
    before = memory(supervisor)
    for _ in range(40):
        client.enqueue(f"jobs.{name}", bytes(3 * MIB))

    wait_until(lambda: count(client, "running") == 40)

    assert memory(supervisor) - before < 80 * MIB


def test_thousands_of_runs_are_cancelled_at_once_and_their_worker_lives(supervisor):
    client = supervisor.serve(JOBS, "--async-limit", 10_000, workers=1).client
    client.enqueue_many("jobs.hold", [()] * 3000)
    wait_until(lambda: count(client, "running") == 3000)
    (worker,) = supervisor.worker_pids()

    os.kill(worker, signal.SIGSTOP)
    client.cancel(job="jobs.hold")
    os.kill(worker, signal.SIGCONT)

    wait_until(lambda: count(client, "cancelled") == 3000)
    assert supervisor.worker_pids() == [worker]


def test_results_wait_in_their_worker_while_writes_fail_and_none_is_lost(supervisor):
    client = supervisor.serve(JOBS, workers=1).client
    runs = client.enqueue_many("jobs.produce", [(4 * MIB,)] * 40)
    wait_until(lambda: len(supervisor.lines("waiting")) == 40)
    before = memory(supervisor)

    with supervisor.failing_writes():
        supervisor.write("go", "")
        wait_until(lambda: len(supervisor.lines("produced")) == 40)
        for _ in range(200):  # each is a turn, in which the pool reads what it has been sent
            client.health()
        assert memory(supervisor) - before < 80 * MIB

    assert {(len(run.result(60)), run.status().attempts) for run in runs} == {(4 * MIB, 1)}


def test_a_run_whose_task_is_cancelled_before_it_begins_still_executes(supervisor):
    client = supervisor.serve(JOBS, workers=1).client
    client.pause()
    client.enqueue("jobs.release")
    client.enqueue("jobs.cancel_all")
    victim = client.enqueue("jobs.release")
    (worker,) = supervisor.worker_pids()

    client.resume()

    assert (victim.wait(60).state, victim.status().attempts) == ("succeeded", 1)
    assert supervisor.worker_pids() == [worker]
