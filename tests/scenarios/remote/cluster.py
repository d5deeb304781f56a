"""Supervisors that listen, remote pools, and jobs that leave evidence of where and when they ran."""

import os
import socket
import subprocess
import sys
import textwrap
from collections import defaultdict

from sched_protocol.remote.keys import Key, new_secret, public_half
from sched_protocol.requests import AddKey
from tests.harness import Supervisor, program, wait_until

JOBS = """
    import ctypes, os, subprocess, sys, time
    from pathlib import Path

    from sched_jobs import job

    TRACES = Path(os.environ["TRACES"])
    CHILD = '''
    import os, sys, time
    if os.fork():
        os._exit(0)
    os.setsid()
    while not os.path.exists(sys.argv[1] + "/release"):
        with open(sys.argv[1] + "/ticks", "a") as file:
            file.write(f"{sys.argv[2]} {os.getpid()}\\\\n")
        time.sleep(0.02)
    '''


    def trace(name, line):
        with open(TRACES / name, "a") as file:
            file.write(f"{line}\\n")


    @job
    def echo(value=None):
        return value


    @job
    def where():
        return os.getppid()


    @job
    def tick(daemon=False):
        if daemon:
            subprocess.run([sys.executable, "-S", "-c", CHILD, TRACES, str(os.getpid())])
        while not (TRACES / "release").exists():
            trace("ticks", f"{os.getpid()} {os.getpid()}")
            time.sleep(0.02)
        return os.getppid()


    @job
    def hold_the_gil(seconds):
        trace("ticks", f"{os.getpid()} {os.getpid()}")
        ctypes.PyDLL(None).sleep(seconds)
"""


class Traces:
    """Each line of `ticks` names an attempt's worker, and the process of that attempt which wrote it."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def lines(self, name):
        path = self.folder / name
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def attempts(self):
        """In order, the processes that have ticked for each."""
        processes = defaultdict(set)
        for line in self.lines("ticks"):
            worker, pid = line.split()
            processes[worker].add(int(pid))
        return list(processes.values())

    def wait_for_attempt(self, number, processes=1):
        def has_begun():
            return len(attempts := self.attempts()) >= number and len(attempts[number - 1]) >= processes

        wait_until(has_begun, what=f"attempt {number} to tick")
        return self.attempts()[number - 1]

    def release(self):
        (self.folder / "release").touch()

    def assert_no_overlap(self):
        workers = [line.split()[0] for line in self.lines("ticks")]
        assert workers == sorted(workers, key=workers.index), "an attempt ticked after the next had begun"


class Machine(Supervisor):
    """A folder in which a supervisor or a `sched-worker` runs."""

    def __init__(self, folder, traces):
        super().__init__(folder)
        self.env["TRACES"] = str(traces.folder)
        self.host, self.prefix = "127.0.0.1", ()
        self.write("jobs.py", JOBS)

    def add_jobs(self, code):
        self.write("jobs.py", textwrap.dedent(JOBS) + textwrap.dedent(code))

    def listen(self, *args, workers=0, wait=True):
        """On a port that stays the same through restarts."""
        self.address = f"tcp://{self.host}:{free_port()}"
        self.start("jobs", "--listen", self.address, *args, workers=workers, wait=wait, prefix=self.prefix)
        return self

    def stand_by(self, *args, **options):
        self.listen(*args, wait=False, **options).wait_for_log("Standing by")
        self.wait_for_log("Listening on")
        return self

    def work(self, key, *supervisors, args=(), workers=1, wait=True):
        self.env["SCHED_KEY"] = key
        command = [program("sched-worker"), "jobs", "--connect", addresses(*supervisors), *args]
        self._command = [*self.prefix, *command, "--workers", str(workers)]
        return self.rework(wait)

    def rework(self, wait=True):
        self.restart(wait=False)
        if wait:
            self.wait_for_log("Ready")
        return self

    def spawn(self, code):
        self._command = [*self.prefix, sys.executable, "-c", textwrap.dedent(code)]
        return self.restart(wait=False)

    def key(self, role, name=None):
        secret = new_secret()
        server = self.client.request(AddKey(name or os.urandom(4).hex(), role, public_half(secret)))
        return Key(secret, server).write()

    def remotely(self, key, *args, to=None, check=True):
        """Run `sched` as on another machine."""
        env = self.env | {"SCHED_KEY": key, "SCHED_ADDRESS": to or self.address}
        done = subprocess.run([program("sched"), *args], env=env, capture_output=True, text=True, timeout=90)
        assert not check or done.returncode == 0, done.stderr
        return done


def addresses(*supervisors):
    return ",".join(supervisor.address for supervisor in supervisors)


def free_port():
    """Below the range of outgoing connections, which could take the port while its supervisor is down."""
    while True:
        port = 10_000 + int.from_bytes(os.urandom(2)) % 20_000
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
