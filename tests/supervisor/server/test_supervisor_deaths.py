import os
import signal
from collections import Counter
from contextlib import closing

import psutil

from sched_worker.system.journal import Journal
from tests.harness import is_alive, wait_until
from tests.supervisor.server.steps import endings, open_gate, started, steps, warm_up


def test_the_next_start_records_the_interruption_and_runs_the_job_again(running):
    run = running.client.enqueue("jobs.gated")
    later = running.client.using(delay="1h").enqueue("jobs.identify")
    started(running)
    running.kill()
    running.restart()
    started(running, 2)
    open_gate(running)
    assert run.result(60) == 1
    assert endings(run) == ["interrupted", "succeeded"]
    assert later.status().state == "queued"


def test_no_worker_stays_behind_even_if_it_holds_the_gil(running):
    workers = running.worker_pids()
    running.client.enqueue("jobs.hold_the_gil")
    started(running)
    running.kill()
    wait_until(lambda: not any(map(is_alive, workers)))


def test_the_next_start_ends_what_the_workers_had_started(running):
    run = running.client.enqueue("jobs.breed")
    worker = started(running)
    running.kill()
    wait_until(lambda: not is_alive(worker))
    running.restart()
    run.result(60)
    children = running.lines("children")[0].split()
    wait_until(lambda: not any(is_alive(int(pid)) for pid in children))


def test_runs_that_finished_unreported_are_not_repeated(host):
    host.start("jobs", workers=1)
    warm_up(host.client)
    runs = host.client.enqueue_many("jobs.step", [(n, "block" if n == 1 else None) for n in range(1, 6)])
    started(host)  # only now is the batch sure to have left the supervisor
    os.kill(host.pid, signal.SIGSTOP)
    wait_until(lambda: psutil.Process(host.pid).status() == psutil.STATUS_STOPPED)
    open_gate(host)
    before = wait_until(lambda: steps(host))
    (path,) = (host.state / "workers").glob("*.journal")
    with closing(Journal(str(path))) as journal:
        wait_until(journal.read)
    host.kill()
    host.restart()
    assert {run.wait(60).state for run in runs} == {"succeeded"}
    assert Counter(steps(host))[before[0]] == 1


def test_a_client_rides_through_a_restart(running):
    client = running.client
    client.enqueue("jobs.step", 1).result(60)
    running.kill()
    running.restart(wait=False)
    client.enqueue("jobs.step", 2).result(60)
    assert steps(running) == [1, 2]


def test_the_files_of_dead_workers_do_not_pile_up(running):
    running.kill()
    running.restart()
    running.client.enqueue("jobs.identify").result(60)
    assert len(list((running.state / "workers").glob("*.journal"))) == 2
    running.stop()
    assert list((running.state / "workers").iterdir()) == []


def test_a_second_supervisor_is_refused_with_the_first_ones_pid(running, new_supervisor):
    second = new_supervisor().start("--state", running.state, wait=False)
    assert second.wait_for_exit() == 1
    assert f"pid {running.pid}" in second.log
    running.client.enqueue("jobs.identify").result(60)
