"""A script is the host, and gets signals, forks and dies."""

import os
import signal

import psutil
import pytest

from tests.harness import wait_until

WAITS = """
import signal
from sched_supervisor import Supervisor

signal.signal(signal.SIGINT, signal.default_int_handler)  # A test runner may have it ignored.
with Supervisor("jobs", workers=1, grace="1h"):
    print("entered", flush=True)
    signal.pause()
"""

OWN_JOBS = """
from sched_jobs import job
from sched_supervisor import Supervisor

@job
def add(a, b):
    return a + b

if {condition}:
    with Supervisor(__name__, workers=1):
        print("sum", add.enqueue(1, 2).result())
"""


def test_a_script_runs_its_own_jobs(host):
    assert host.script(OWN_JOBS.format(condition="__name__ == '__main__'")).wait_for_exit() == 0
    assert "sum 3" in host.log


def test_a_script_that_workers_would_run_again_is_told_to_guard_its_block(host):
    assert host.script(OWN_JOBS.format(condition=True)).wait_for_exit() == 1
    assert 'Put the block under `if __name__ == "__main__":`' in host.log
    assert host.processes() == []


def test_a_command_that_imports_the_jobs_starts_no_supervisor(host):
    host.write("app.py", "import jobs, sched_supervisor\nwith sched_supervisor.Supervisor('app'): pass")
    assert "jobs.add" in host.sched("check", "app").stdout
    assert not host.state.exists()


def test_under_djangos_test_runner_a_block_starts_nothing(host):
    host.write("settings.py", "SECRET_KEY = 'key'")
    host.write(
        "test_site.py",
        """
        from django.test import SimpleTestCase
        from sched_supervisor import Supervisor

        class Site(SimpleTestCase):
            def test_starts(self):
                with Supervisor("jobs"):
                    print("entered")
        """,
    )
    assert host.launch("-m", "django", "test", "--settings", "settings").wait_for_exit() == 0
    assert "entered" in host.log
    assert not host.state.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_process_group_lets_jobs_finish(host, number):
    host.script(WAITS).wait_for_log("entered")
    host.hold()
    os.killpg(host.pid, number)
    host.wait_for_log("Stopping. Running jobs have 1h")
    host.release()
    wait_until(lambda: not host.processes())
    assert len(host.lines("finished")) == 1


def test_a_killed_host_leaves_no_supervisor_though_its_forks_live_on(host):
    host.script("""
        import os, signal, sys
        from sched_supervisor import Supervisor

        with Supervisor("jobs", workers=1):
            if not (leaver := os.fork()):
                sys.exit()  # It leaves the block, which is not its own.
            os.waitpid(leaver, 0)
            if stayer := os.fork():
                print(f"stayer {stayer}.", flush=True)
            signal.pause()
    """).wait_for_log("stayer")
    assert "Stopping" not in host.log
    host.hold()
    host.kill()
    host.wait_for_log("Stopping")
    host.release()
    wait_until(lambda: len(host.processes()) == 1)
    assert f"stayer {host.processes()[0].pid}." in host.log
    assert len(host.lines("finished")) == 1


def test_the_supervisor_adopts_what_jobs_leave_behind(host):
    host.write(
        "jobs.py",
        """
        import subprocess
        from sched_jobs import job

        @job
        def daemonise():
            return int(subprocess.check_output("sleep 3600 > /dev/null & echo $!", shell=True))
        """,
    )
    supervisor = host.script(WAITS).serving()
    orphan = psutil.Process(host.client.enqueue("jobs.daemonise").result())
    assert orphan.ppid() == supervisor.pid
