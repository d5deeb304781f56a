import signal

import pytest

from sched_jobs import RunFailed
from sched_protocol.limits import MIB
from tests.harness import is_alive, wait_until

NIGHTLY = """
    from sched_jobs import every

    @job(schedule=every("1h"))
    def nightly(): ...
"""


def scheduled(supervisor):
    return {job.name for job in supervisor.client.jobs() if job.next_at}


def test_a_remote_pool_runs_its_own_jobs_on_its_own_queues(machine):
    leader, pool = machine().listen(workers=1), machine()
    pool.add_jobs("""
        @job(queue="mail")
        def send():
            print("sent")
            return os.getppid(), where.enqueue().id

        @job(queue="mail", timeout=0.1, stop_grace=0.1)
        def hang():
            time.sleep(600)
    """)
    pool.work(leader.key("worker"), leader, args=["--queues", "mail"])
    wait_until(lambda: len(leader.worker_pids()) == 2)

    run = leader.client.enqueue("jobs.send")
    ran_under, follower = run.result(30)
    assert ran_under == pool.pid
    assert leader.client.get(follower).result(30) == leader.pid
    assert leader.sched("logs", run.id).stdout == "sent\n"
    with pytest.raises(RunFailed, match="timed out"):
        leader.client.enqueue("jobs.hang").result(30)


def test_a_cancel_ends_a_remote_run(leader, machine, traces):
    machine().work(leader.key("worker"), leader)
    run = leader.client.enqueue("jobs.tick")
    (pid,) = traces.wait_for_attempt(1)
    run.cancel()
    wait_until(lambda: run.status().state == "cancelled")
    assert not is_alive(pid)


def test_a_stopped_pool_finishes_its_run_and_takes_no_more(leader, machine, traces):
    pool = machine().work(leader.key("worker"), leader)
    run = leader.client.enqueue("jobs.tick")
    traces.wait_for_attempt(1)
    pool.process.terminate()
    pool.wait_for_log("Stopping")
    later = leader.client.enqueue("jobs.echo")
    traces.release()

    assert pool.wait_for_exit() == 0
    assert (run.status().state, later.status().state) == ("succeeded", "queued")
    assert leader.client.workers() == []


def test_a_run_that_outlasts_the_grace_moves_without_waiting_for_the_lease(machine, traces):
    leader = machine().listen("--lease", "1h")
    first = machine().work(leader.key("worker"), leader, args=["--grace", "0.1"])
    leader.client.enqueue("jobs.tick")
    traces.wait_for_attempt(1)
    machine().work(leader.key("worker"), leader)
    assert first.stop() == 0
    traces.wait_for_attempt(2)
    traces.assert_no_overlap()


def test_a_killed_pool_that_comes_back_frees_its_runs_at_once(machine, traces):
    leader = machine().listen("--lease", "1h")
    pool = machine().work(leader.key("worker"), leader)
    leader.client.enqueue("jobs.tick", daemon=True)
    traces.wait_for_attempt(1, processes=2)
    pool.kill()
    pool.rework()
    traces.wait_for_attempt(2, processes=2)
    traces.assert_no_overlap()


def test_a_long_run_and_large_results_outlast_a_restart_of_the_supervisor(machine, traces):
    leader, pool = machine().listen("--lease", "1h"), machine()
    pool.add_jobs(f"""
        @job
        def large():
            tick()
            trace("done", "large")
            return bytes({15 * MIB})
    """)
    pool.work(leader.key("worker"), leader, workers=5)
    wait_until(lambda: len(leader.worker_pids()) == 5)
    runs = leader.client.enqueue_many("jobs.large", [()] * 5)
    traces.wait_for_attempt(5)

    leader.kill()
    traces.release()
    wait_until(lambda: len(traces.lines("done")) == 5)
    leader.restart()

    assert [len(run.result(60)) for run in runs] == [15 * MIB] * 5
    assert len(traces.lines("done")) == 5


def test_a_reload_swaps_the_jobs_and_bad_code_changes_nothing(leader, machine):
    pool = machine().work(leader.key("worker"), leader)
    pool.add_jobs(NIGHTLY)
    pool.process.send_signal(signal.SIGHUP)
    wait_until(lambda: scheduled(leader) == {"jobs.nightly"})

    pool.add_jobs("raise ImportError('half deployed')")
    pool.process.send_signal(signal.SIGHUP)
    pool.wait_for_log("half deployed")
    assert leader.client.enqueue("jobs.echo", 1).result(30) == 1

    pool.add_jobs("")
    pool.process.send_signal(signal.SIGHUP)
    wait_until(lambda: not scheduled(leader))


def test_a_job_is_withdrawn_once_the_last_pool_that_has_it_is_gone(machine):
    leader, old = machine().listen("--lease", "4s"), machine()
    old.add_jobs(NIGHTLY)
    old.work(leader.key("worker"), leader)
    machine().work(leader.key("worker"), leader)
    wait_until(lambda: len(leader.worker_pids()) == 2)
    assert scheduled(leader) == {"jobs.nightly"}
    old.stop()
    wait_until(lambda: not scheduled(leader))


def test_pools_share_a_directory_with_each_other_and_with_a_supervisor(machine, traces):
    leader = machine().listen(workers=1)
    pools = [machine(), machine()]
    for pool in pools:
        pool.work(leader.key("worker"), leader, args=["--state", leader.state])
    runs = leader.client.enqueue_many("jobs.tick", [()] * 3)
    traces.wait_for_attempt(3)
    traces.release()
    assert {run.result(30) for run in runs} == {leader.pid, *(pool.pid for pool in pools)}


def test_runs_that_a_canary_has_held_go_on_when_it_is_withdrawn(machine):
    leader, stable, canary = machine().listen("--lease", "4s"), machine(), machine()
    stable.add_jobs("@job\ndef mail(to): return to")
    canary.add_jobs("@job\ndef mail(to, subject): return to")
    stable.work(leader.key("worker"), leader)
    wait_until(lambda: leader.worker_pids())
    run = leader.client.using(delay="1h").enqueue("jobs.mail", "a")
    canary.write("more.py", "")
    canary.work(leader.key("worker"), leader, args=["more"])
    wait_until(lambda: run.status().reason == "arguments_do_not_fit")

    canary.stop()

    wait_until(lambda: run.status().reason is None)
    assert leader.client.enqueue("jobs.mail", "b").result(30) == "b"


def test_a_pool_whose_code_does_not_load_exits_with_the_cause(leader, machine):
    pool = machine()
    pool.add_jobs("import no_such_module")
    assert pool.work(leader.key("worker"), leader, wait=False).wait_for_exit() == 1
    assert "no_such_module" in pool.log


def test_a_stopped_pool_waits_for_a_restarting_supervisor_to_take_its_last_result(leader, machine, traces):
    pool = machine().work(leader.key("worker"), leader)
    run = leader.client.enqueue("jobs.tick")
    (worker,) = traces.wait_for_attempt(1)
    leader.kill()
    pool.process.terminate()
    traces.release()
    wait_until(lambda: not is_alive(worker))
    leader.restart()
    assert run.result(30) == pool.pid
    assert pool.wait_for_exit() == 0


def test_a_pool_waits_for_its_supervisor_and_can_be_stopped_meanwhile(leader, machine):
    key = leader.key("worker")
    leader.stop()
    patient, stopped = (machine().work(key, leader, wait=False) for _ in range(2))
    stopped.wait_for_log("Waiting for a supervisor: nothing answers there")
    assert stopped.stop() == 0
    leader.restart()
    wait_until(leader.worker_pids)
    assert leader.client.enqueue("jobs.where").result(30) == patient.pid
