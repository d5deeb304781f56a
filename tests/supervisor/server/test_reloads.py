import signal
from itertools import pairwise

import pytest

from sched_protocol.errors import ReloadFailed
from tests.harness import is_alive, wait_until
from tests.supervisor.server.steps import open_gate, started


def deploy(supervisor, old="VERSION = 1", new="VERSION = 2  # new"):
    path = supervisor.folder / "jobs.py"
    path.write_text(path.read_text().replace(old, new))


def test_a_long_run_finishes_on_its_old_worker_while_new_runs_get_the_new_code(running):
    long = running.client.enqueue("jobs.gated")
    old_worker = started(running)
    deploy(running)
    running.client.reload()
    assert running.client.enqueue("jobs.identify").result(60)[1] == 2
    open_gate(running)
    assert (long.result(60), long.status().attempts) == (1, 1)
    wait_until(lambda: not is_alive(old_worker))
    assert len(running.worker_pids()) == 2


def test_the_old_workers_serve_until_the_new_ones_have_booted(host):
    host.start("jobs", env={"TICK": "20ms"})
    deploy(host)
    (host.folder / "slow-boot").touch()
    host.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(host.lines("boots")) == 4)
    assert host.client.enqueue("jobs.identify").result(60)[1] == 1
    open_gate(host, "boot-gate")
    host.wait_for_log("Reloaded")
    assert host.client.enqueue("jobs.identify").result(60)[1] == 2

    wait_until(lambda: len(host.client.runs(job="jobs.tick")) > 10)
    ticks = host.client.runs(job="jobs.tick", limit=None)
    slots = sorted(run.scheduled_for.timestamp() for run in ticks)
    assert {round(later - earlier, 3) for earlier, later in pairwise(slots)} == {0.02}
    assert "skipped" not in {run.state for run in ticks}


def test_the_old_code_goes_on_if_the_new_code_cannot_boot(running):
    workers = running.worker_pids()
    deploy(running, new="import a_module_that_was_not_deployed")
    with pytest.raises(ReloadFailed, match="a_module_that_was_not_deployed"):
        running.client.reload()
    assert running.worker_pids() == workers
    assert running.client.enqueue("jobs.identify").result(60)[1] == 1


def test_a_reload_replaces_one_that_hangs(running):
    (running.folder / "slow-boot").touch()
    running.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(running.lines("boots")) == 4)
    deploy(running, 'Path("slow-boot").exists()', "False")
    running.client.reload()
    wait_until(lambda: not any(is_alive(int(pid)) for pid in running.lines("boots")[:4]))


def test_max_runs_recycles_a_worker_between_runs(host):
    host.start("jobs", "--max-runs", 3, workers=1)
    runs = host.client.enqueue_many("jobs.identify", [()] * 7)
    pids = [run.result(60)[0] for run in runs]
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [3, 3, 1]
    assert {run.status().attempts for run in runs} == {1}
    wait_until(lambda: host.lines("trace") == ["shutdown"] * 2)


def test_max_memory_recycles_a_worker_after_the_run_that_passed_it(host):
    host.start("jobs", "--max-memory", "100MB", workers=1)
    first, second, third = (host.client.enqueue("jobs.hoard", size).result(60) for size in (1, 120, 1))
    assert first == second != third
