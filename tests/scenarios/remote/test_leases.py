import signal

import psutil
import pytest

from tests.harness import is_alive, wait_until

LEASE = ("--lease", "5s")


def watchdog_of(pool):
    return next(
        (
            c
            for c in psutil.Process(pool.pid).children()
            if is_alive(c.pid) and "sched_worker.pool.watchdog" in c.cmdline()
        ),
        None,
    )


@pytest.fixture
def leader(machine):
    return machine().listen(*LEASE)


@pytest.mark.parametrize("frozen", ["the pool", "all of its processes"])
def test_a_frozen_pool_loses_its_run_before_another_gets_it_and_works_again_when_thawed(
    leader, machine, traces, frozen
):
    pool = machine().work(leader.key("worker"), leader)
    run = leader.client.enqueue("jobs.tick", daemon=True)
    first = traces.wait_for_attempt(1, processes=2)
    other = machine().work(leader.key("worker"), leader)

    pool.process.send_signal(signal.SIGSTOP)
    if frozen == "all of its processes":
        for process in psutil.Process(pool.pid).children():
            process.suspend()
    traces.wait_for_attempt(2)
    assert not any(map(is_alive, first))

    pool.process.send_signal(signal.SIGCONT)
    assert leader.client.enqueue("jobs.where").result(30) == pool.pid
    traces.release()
    assert run.result(30) == other.pid
    traces.assert_no_overlap()


@pytest.mark.parametrize("flag", ["--no-preload", "--preload"])
def test_a_killed_pool_leaves_nothing_running_even_after_its_watchdog_was_replaced(
    leader, machine, traces, flag
):
    pool = machine().work(leader.key("worker"), leader, args=[flag])
    leader.client.enqueue("jobs.tick", daemon=True)
    first = traces.wait_for_attempt(1, processes=2)
    watchdog_of(pool).kill()
    machine().work(leader.key("worker"), leader)
    wait_until(lambda: watchdog_of(pool))

    pool.kill()
    traces.wait_for_attempt(2)
    assert not any(map(is_alive, first))
    traces.assert_no_overlap()


def test_a_job_that_holds_the_gil_for_longer_than_the_lease_lives(leader, machine, traces):
    machine().work(leader.key("worker"), leader)
    leader.client.enqueue("jobs.hold_the_gil", 6).result(60)
    assert len(traces.attempts()) == 1


def test_a_pool_without_a_supervisor_ends_its_run_and_runs_it_again_afterwards(leader, machine, traces):
    machine().work(leader.key("worker"), leader)
    run = leader.client.enqueue("jobs.tick")
    (pid,) = traces.wait_for_attempt(1)
    leader.kill()
    wait_until(lambda: not is_alive(pid))
    leader.restart()
    traces.wait_for_attempt(2)
    assert "lease ran out" in leader.sched("show", run.id).stdout


def test_events_that_nobody_takes_are_shed_and_the_result_is_not(machine, traces):
    leader, pool = machine().listen("--lease", "1h"), machine()
    pool.add_jobs("""
        from sched_jobs import context

        @job
        def chatter():
            tick()
            for _ in range(1000):
                context().emit("chat", "said", bytes(200_000))
            trace("done", "chatter")
            return "all said"
    """)
    pool.work(leader.key("worker"), leader)
    run = leader.client.enqueue("jobs.chatter")
    traces.wait_for_attempt(1)
    leader.kill()
    traces.release()
    wait_until(lambda: traces.lines("done"))
    assert psutil.Process(pool.pid).memory_info().rss < 150 * 2**20
    leader.restart()
    assert run.result(30) == "all said"
