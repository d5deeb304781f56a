import os
import signal
from collections import Counter

import pytest

from sched_jobs import RunFailed
from tests.harness import is_alive, wait_until
from tests.supervisor.server.steps import endings, open_gate, started, steps, warm_up


def test_a_killed_workers_run_starts_again_on_the_idle_worker(running):
    before = running.worker_pids()
    run = running.client.enqueue("jobs.gated")
    victim = started(running)
    os.kill(victim, signal.SIGKILL)
    assert {victim, started(running, 2)} == set(before)
    open_gate(running)
    assert run.result(60) == 1
    assert endings(run) == ["crashed", "succeeded"]
    assert "SIGKILL" in run.status().history[0].error


def test_a_killed_worker_is_replaced_and_later_jobs_run(host):
    host.start("jobs", workers=1)
    (victim,) = host.worker_pids()
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: not is_alive(victim))
    run = host.client.enqueue("jobs.identify")
    assert run.result(60)[0] != victim
    assert endings(run) == ["succeeded"]


def test_an_at_most_once_job_fails_with_its_worker(running):
    run = running.client.enqueue("jobs.at_most_once")
    os.kill(started(running), signal.SIGKILL)
    with pytest.raises(RunFailed, match="SIGKILL"):
        run.result(60)
    assert len(running.lines("started")) == 1


def test_a_job_that_kills_every_worker_fails_and_harms_no_other(running):
    client = running.client
    before = client.enqueue_many("jobs.step", [(n,) for n in range(1, 51)])
    poison = client.enqueue("jobs.poison")
    after = client.enqueue_many("jobs.step", [(n,) for n in range(51, 101)])
    with pytest.raises(RunFailed, match=r"SIGSEGV.*max_crashes=3"):
        poison.result(60)
    assert endings(poison) == ["crashed"] * 3
    assert "in poison" in poison.status().traceback
    assert {run.wait(60).attempts for run in before + after} == {1}
    assert sorted(steps(running)) == list(range(1, 101))


def test_a_death_in_a_batch_repeats_only_the_run_that_was_executing(running):
    warm_up(running.client)
    calls = [(n, "die once" if n == 150 else None) for n in range(1, 401)]
    runs = running.client.enqueue_many("jobs.step", calls)
    assert [n for n, run in enumerate(runs, 1) if run.wait(60).attempts != 1] == [150]
    assert Counter(steps(running)) == Counter([*range(1, 401), 150])


@pytest.mark.parametrize("stall", ["block", "hold the GIL"])
def test_no_run_waits_behind_a_long_one_in_its_batch(running, stall):
    warm_up(running.client)
    runs = running.client.enqueue_many("jobs.step", [(n, stall if n == 3 else None) for n in range(1, 301)])
    long = runs.pop(2)
    assert {run.wait(60).state for run in runs} == {"succeeded"}
    assert long.status().state == "running"
    assert sorted(steps(running)) == list(range(1, 301))


def test_what_a_dead_worker_started_is_ended_before_its_run_goes_again(running):
    run = running.client.enqueue("jobs.breed")
    os.kill(started(running), signal.SIGKILL)
    run.result(60)
    children = running.lines("children")[0].split()
    wait_until(lambda: not any(is_alive(int(pid)) for pid in children))


def test_workers_that_cannot_boot_back_off_and_come_back(host):
    host.start("jobs", workers=1)
    (host.folder / "broken").touch()
    os.kill(host.worker_pids()[0], signal.SIGKILL)
    wait_until(lambda: len(host.lines("boots")) >= 3)
    (problem,) = [problem for problem in host.client.health() if problem.kind == "boot"]
    assert "the database is away" in problem.text
    assert host.log.count("A worker cannot boot") == 1

    run = host.client.enqueue("jobs.identify")
    (host.folder / "broken").unlink()
    run.result(60)
    assert host.client.health() == []


def test_a_replacement_that_meets_half_deployed_code_changes_no_definition(host):
    host.start("jobs", workers=1, env={"TICK": "1h"})
    host.write("jobs.py", "from sched_jobs import job\n@job\ndef identify(): return 'partial'")
    (victim,) = host.worker_pids()
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: not is_alive(victim))
    assert host.client.enqueue("jobs.identify").result(60) == "partial"
    assert [schedule.job for schedule in host.client.schedules()] == ["jobs.tick"]
    assert host.client.enqueue("jobs.gated").status().state == "queued"
