import signal

import pytest

from tests.harness import is_alive, wait_until

GATED = """
import os, time
from sched_jobs import job, on_boot

def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)

@on_boot
def boot():
    wait_for("booted")

@job
def hold():
    open("holding", "w").close()
    wait_for("released")
"""


@pytest.fixture
def running(supervisor, folder):
    (folder / "booted").touch()
    return supervisor.serve(GATED, workers=1)


def test_status_fails_until_the_workers_have_booted(cli, listing, supervisor, folder):
    assert "No supervisor is running" in cli("status", code=3).stderr
    supervisor.serve(GATED, workers=1, wait=False)
    wait_until(lambda: (supervisor.state / "owner.sock").exists() and supervisor.client.status())
    assert "booting" in cli("status", code=1).stdout
    (folder / "booted").touch()
    assert listing("status", "--wait", "1m")["pid"] == supervisor.pid


def test_the_socket_of_a_killed_supervisor_is_not_waited_on(cli, running):
    running.kill()
    assert "No supervisor is running" in cli("status", code=3).stderr


def test_a_change_waits_for_a_supervisor_that_is_restarting(spawn, running):
    running.kill()
    enqueuer = spawn("run", "jobs.hold", "--delay", "1h")
    assert "Waiting for a supervisor" in enqueuer.stderr.readline()
    running.restart()
    assert running.client.show(enqueuer.stdout.read()).state == "queued"


def test_health_fails_while_the_loop_is_stalled(cli, running):
    assert cli("health").stdout == "Healthy.\n"
    running.process.send_signal(signal.SIGSTOP)
    assert "did not reply" in cli("health", "--timeout", "100ms", code=3).stderr


def test_health_fails_when_runs_have_no_worker(cli, listing, running):
    running.python("from sched_jobs import job; job(name='newer')(lambda: None).enqueue()")
    assert "no worker has that job" in cli("health", code=1).stdout
    assert [problem["kind"] for problem in listing("health", code=1)] == ["no_worker"]
    assert "No worker can run newer" in cli("jobs").stderr


def test_reload_takes_new_code_and_fails_on_broken_code(cli, running):
    running.write("jobs.py", GATED + "\n@job\ndef added(): ...")
    assert cli("reload").stdout == "Reloaded: 2 jobs.\n"
    running.write("jobs.py", "import absent_module")
    assert "absent_module" in cli("reload", code=1).stderr
    cli("run", "jobs.added", "--wait")


def test_stop_returns_only_when_the_supervisor_has_exited(spawn, running, folder):
    running.client.enqueue("jobs.hold")
    wait_until((folder / "holding").exists)
    stopper = spawn("stop")
    assert "Waiting for running jobs" in stopper.stderr.readline()
    (folder / "released").touch()
    assert stopper.wait() == 0
    assert not is_alive(running.pid)
    assert running.wait_for_exit() == 0
