import json
import os
from contextlib import ExitStack, closing
from subprocess import PIPE, Popen

import pytest
from click.testing import CliRunner

from sched_supervisor.cli.sched import main
from tests.harness import Supervisor, program, wait_until


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory, with no SCHED_ variable set."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("SCHED_")]:
        monkeypatch.delenv(name)
    return tmp_path


@pytest.fixture
def cli(folder):
    """Runs `sched` in this process, which costs a fraction of starting one, and checks its exit code."""

    def run(*words, code=0):
        result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


JOBS = r'''
import os.path
from datetime import date
from decimal import Decimal
from sched_jobs import Fail, Retry, context, cron, job

def wait_for(path):
    while not os.path.exists(path) and not context().cancelled.wait(0.01):
        pass

@job
def echo(*args, **kwargs):
    return [args, kwargs]

@job(queue="mail")
def send(to):
    """Send one mail."""

@job(retry=Retry(2, backoff=0.001))
def fail(message):
    print(message)
    raise RuntimeError(message)

@job
def give_up():
    raise Fail("no stock", result={"left": 0})

@job
def exotic():
    numbers = {"nan": float("nan"), "big": 10**5000}
    return {(1, 2): {Decimal("1.5")}, 3: b"hi", "day": date(2030, 1, 31), **numbers}

@job
def held(path):
    print("before", flush=True)
    context().progress(1, 4, "loading")
    wait_for(path)
    print("after", end="")

@job
def announce(data):
    context().emit("news", "changed", data)

@job(cron("30 2 1 1 *", tz="Asia/Tokyo"))
def yearly():
    return context().scheduled_for
'''


@pytest.fixture(scope="module")
def shared_supervisor(tmp_path_factory):
    with closing(Supervisor(tmp_path_factory.mktemp("cli"))) as supervisor:
        yield supervisor.serve(JOBS)


@pytest.fixture
def served(shared_supervisor, folder, monkeypatch):
    """A real supervisor with JOBS and an empty history, which `cli` talks to."""
    monkeypatch.setenv("SCHED_STATE", str(shared_supervisor.state))
    yield shared_supervisor
    client = shared_supervisor.client
    client.cancel(since="1d")
    wait_until(lambda: not client.runs(state="running"))
    client.delete(client.runs())


@pytest.fixture
def listing(cli):
    return lambda *words, code=0: json.loads(cli(*words, "--json", code=code).stdout)


@pytest.fixture
def spawn(folder):
    """Starts `sched` as a process, for the commands that go on for a while."""
    with ExitStack() as started:

        def start(*words):
            command = [program("sched"), *map(str, words)]
            process = started.enter_context(Popen(command, stdout=PIPE, stderr=PIPE, text=True))
            started.callback(process.kill)
            return process

        yield start
