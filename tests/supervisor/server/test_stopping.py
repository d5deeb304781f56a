import signal

import pytest

from tests.harness import is_alive, wait_until
from tests.supervisor.server.steps import endings, open_gate, started


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, "request"])
def test_a_stop_waits_for_running_jobs_and_starts_no_other(host, how):
    host.start("jobs", workers=1)
    first = host.client.enqueue("jobs.gated")
    worker = started(host)
    host.client.stop() if how == "request" else host.process.send_signal(how)
    wait_until(lambda: host.client.status().stopping)
    second = host.client.enqueue("jobs.identify")
    open_gate(host)
    assert host.wait_for_exit() == 0
    assert host.lines("trace") == ["finished", "shutdown"]
    assert not is_alive(worker)

    host.start("jobs", "--paused")
    assert (first.status().state, second.status().state) == ("succeeded", "queued")


@pytest.mark.parametrize("grace", ["1h", "50ms"])
def test_a_second_signal_or_the_end_of_the_grace_requeues_uncharged(host, grace):
    host.write("once.py", "from jobs import *\nfragile = job(name='fragile', max_crashes=1)(gated.function)")
    host.start("once", "--grace", grace)
    run = host.client.enqueue("fragile")
    worker = started(host)
    host.process.terminate()
    if grace == "1h":
        host.wait_for_log("Stopping")
        host.process.terminate()
    assert host.wait_for_exit() == 0
    assert not is_alive(worker)

    open_gate(host)
    host.restart()
    assert run.result(60) == 1
    assert endings(run) == ["interrupted", "succeeded"]


def test_a_stop_does_not_wait_for_workers_that_are_still_booting(host):
    (host.folder / "slow-boot").touch()
    host.start("jobs", wait=False)
    wait_until(lambda: len(host.lines("boots")) == 2)
    assert not host.client.status().ready
    assert host.stop() == 0
    assert not any(is_alive(int(pid)) for pid in host.lines("boots"))


def test_a_failed_boot_stops_the_start_with_the_cause(host):
    (host.folder / "broken").touch()
    host.start("jobs", wait=False)
    assert host.wait_for_exit() == 1
    assert "the hook jobs.boot failed: RuntimeError: the database is away" in host.log


def test_a_signal_that_comes_while_the_pool_recovers_is_handled(host):
    signalling = """
        import os, signal
        from sched_worker.pool import pool

        recover = pool.recover
        pool.recover = lambda folder: os.kill(os.getpid(), signal.SIGTERM) or recover(folder)
    """
    site = host.write("site/sitecustomize.py", signalling).parent
    host.start("jobs", env={"PYTHONPATH": str(site)}, wait=False)

    assert host.wait_for_exit() == 0
    assert "Stopping." in host.log
