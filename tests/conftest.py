import itertools
from collections import defaultdict
from contextlib import ExitStack

import pytest

from sched_jobs.client import enqueue_hooks
from sched_jobs.define.registry import registry
from tests.harness import Supervisor

pytest_plugins = ["pytester", "tests.postgres"]

SETTABLE_CLOCK = """
    import os, time
    real_time, link = time.time, os.path.join(os.path.dirname(__file__), "offset")
    time.time = lambda: real_time() + int(os.readlink(link))
"""


@pytest.fixture(autouse=True)
def _forget_hooks_defined_by_the_test(monkeypatch):
    """A Scheduler, or a real transport, would call them in a later test."""
    hooks = defaultdict(list, {kind: [*each] for kind, each in registry._hooks.items()})
    monkeypatch.setattr(registry, "_hooks", hooks)
    earlier = [*enqueue_hooks.hooks]
    yield
    enqueue_hooks.hooks[:] = earlier


@pytest.fixture
def new_supervisor(tmp_path):
    """Makes supervisors that have yet to be started, and kills them at the end."""
    numbers = itertools.count(1)
    with ExitStack() as made:

        def make(folder=None):
            supervisor = Supervisor(folder or tmp_path / f"host{next(numbers)}")
            made.callback(supervisor.close)
            return supervisor

        yield make


@pytest.fixture
def supervisor(new_supervisor, tmp_path):
    return new_supervisor(tmp_path)


@pytest.fixture
def set_clock(supervisor):
    """Sets how many seconds the wall clock of the supervisor and its children is ahead."""
    folder = supervisor.write("clock/sitecustomize.py", SETTABLE_CLOCK).parent
    supervisor.env["PYTHONPATH"] = str(folder)

    def set_clock(offset):
        (folder / "next").symlink_to(str(offset))
        (folder / "next").replace(folder / "offset")

    set_clock(0)
    return set_clock


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Count a skipped test as failed.")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, which --no-skips forbids.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
