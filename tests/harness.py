"""Real supervisors for tests, each in a folder of its own."""

import json
import os
import re
import resource
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from sched_jobs import Client
from sched_protocol.errors import Unreachable
from sched_protocol.requests import GetStatus, ListWorkers

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
TIMEOUT = 60.0
"""Only a failing test waits this long, however loaded the machine is."""


def program(name):
    return str(Path(sys.executable).with_name(name))


def code_blocks(path):
    """The language and the text of each."""
    return CODE_BLOCK.findall(path.read_text())


def documented(page, language):
    """The page's code blocks in that language."""
    blocks = [text for each, text in code_blocks(ROOT / "docs" / page) if each == language]
    assert blocks
    return blocks


def wait_until(condition, timeout=TIMEOUT, what=None):
    """Return the condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_in(folder):
    """The other processes that work in the folder, whoever their parents are by now."""
    found = []
    for pid in set(psutil.pids()) - {os.getpid()}:
        # For a process that is exiting, psutil 7.0 lets a FileNotFoundError through.
        with suppress(psutil.Error, OSError):
            if (process := psutil.Process(pid)).cwd() == str(folder.resolve()) and is_alive(pid):
                found.append(process)
    return found


class Supervisor:
    """`folder` is its working directory, where jobs can leave files. It can be started again and again."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.state = self.folder / ".sched"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("SCHED_")}
        self.process = None
        self._log = self.folder / "supervisor.log"
        self._command = None

    @property
    def client(self):
        return Client(str(self.state), timeout=TIMEOUT)

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        """Of the latest start."""
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return path

    def lines(self, name):
        """Of a file that jobs append to; none until it exists."""
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def serve(self, source, *args, **options):
        """Start with this source as the module `jobs`."""
        self.write("jobs.py", source)
        return self.start("jobs", *args, **options)

    def start(self, *args, workers=2, env=None, wait=True, prefix=()):
        self.env |= env or {}
        self._command = [*prefix, program("sched-supervisor"), *map(str, args), "--workers", str(workers)]
        return self.restart(wait)

    def restart(self, wait=True):
        """Start with the same command as before."""
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        if wait:
            wait_until(self._is_ready, what="the workers to boot")
        return self

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log, what=f"{text!r} in the log")

    def wait_for_exit(self):
        return self.process.wait(TIMEOUT)

    def worker_pids(self):
        """Of those that are on duty."""
        return [
            worker.pid for worker in self.client.request(ListWorkers()) if worker.state in ("idle", "busy")
        ]

    def sched(self, *args, check=True, **options):
        return self.run(program("sched"), *args, check=check, **options)

    def json(self, *args):
        return json.loads(self.sched(*args, "--json").stdout)

    def python(self, source, check=True):
        """Run a program beside the jobs, and return what it prints."""
        return self.run(sys.executable, "-c", textwrap.dedent(source), check=check).stdout

    def run(self, *command, check=True, **options):
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self.env | {"SCHED_STATE": str(self.state)},
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
            **options,
        )
        assert not check or done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stderr}"
        return done

    @contextmanager
    def failing_writes(self):
        """Every write of the supervisor's to a file fails, the log's too."""
        process = psutil.Process(self.pid)
        usual = process.rlimit(resource.RLIMIT_FSIZE)
        process.rlimit(resource.RLIMIT_FSIZE, (1, usual[1]))
        yield
        process.rlimit(resource.RLIMIT_FSIZE, usual)

    def stop(self):
        self.process.terminate()
        return self.wait_for_exit()

    def kill(self):
        self.process.kill()
        self.wait_for_exit()

    def close(self):
        if self.process and self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for process in psutil.Process(self.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            self.kill()
        print(self.log[-20_000:])  # pytest shows it if the test failed

    def _is_ready(self):
        assert self.process.poll() is None, f"the supervisor exited:\n{self.log}"
        try:
            return Client(str(self.state), timeout=0.05).request(GetStatus()).ready
        except Unreachable:
            return False
