from contextlib import closing
from pathlib import Path

import pytest

from tests.harness import Supervisor, wait_until

WORK = Path(__file__).with_name("work.py").read_text()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One supervisor with the jobs of work.py and two workers, for all tests of a module."""
    with closing(Supervisor(tmp_path_factory.mktemp("shared"))) as supervisor:
        yield supervisor.serve(WORK)


@pytest.fixture
def client(shared):
    wait_until(
        lambda: [worker.state for worker in shared.client.workers()] == ["idle"] * 2, what="idle workers"
    )
    yield shared.client
    for state in ("queued", "running"):
        shared.client.cancel(state=state)


@pytest.fixture
def serve_work(supervisor):
    """Starts a supervisor of the test's own with those jobs, and gives its client."""
    return lambda *flags, workers=1: supervisor.serve(WORK, *flags, workers=workers).client


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


class Gate:
    """Holds jobs in mid-run until the test opens it."""

    def __init__(self, folder):
        folder.mkdir()
        self.path = folder

    def wait_for(self, count=1):
        """The ids of the processes that have arrived, once there are this many arrivals."""
        wait_until(lambda: len(self.arrivals()) >= count, what=f"{count} arrivals at the gate")
        return self.arrivals()

    def arrivals(self):
        return [int(path.suffix[1:]) for path in self.path.glob("arrived-*")]

    def open(self):
        (self.path / "open").touch()
