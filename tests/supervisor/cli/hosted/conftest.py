import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from sched_jobs import Client, Unreachable
from tests.harness import Supervisor, processes_in, wait_until

JOBS = """
import os, time
from sched_jobs import job

@job
def add(a, b):
    return a + b

@job
def held():
    while not os.path.exists("release"):
        time.sleep(0.01)
    with open("finished", "a") as file:
        print(os.getpid(), file=file)
"""


class Host(Supervisor):
    """An application with a `Supervisor` block. It leads a process group, as it does in a terminal."""

    def launch(self, *command):
        self._command = [sys.executable, *command]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self.folder, env=self.env, stdout=log, stderr=log, process_group=0
            )
        return self

    def script(self, source):
        self.write("main.py", source)
        return self.launch("main.py")

    def serving(self, other_than=None):
        """Wait for a ready supervisor, and return its process."""

        def pid():
            with suppress(Unreachable):
                status = Client(self.state, timeout=0.5).status()
                return status.ready and status.pid != other_than and status.pid

        return psutil.Process(wait_until(pid, what="a supervisor"))

    def hold(self):
        """Start a run that lasts until `release`."""
        run = self.client.enqueue("jobs.held")
        wait_until(lambda: run.status().state == "running")
        return run

    def release(self):
        self.write("release", "")

    def processes(self):
        return processes_in(self.folder)

    def close(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        super().close()


@pytest.fixture
def new_host(folder):
    hosts = []

    def make(name=""):
        hosts.append(Host(folder / name))
        hosts[-1].write("jobs.py", JOBS)
        return hosts[-1]

    yield make
    for host in hosts:
        host.close()


@pytest.fixture
def host(new_host):
    """Its folder is also the test's working directory."""
    return new_host()
