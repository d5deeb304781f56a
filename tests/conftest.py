import itertools
from contextlib import ExitStack

import pytest

from tests.harness import Supervisor

pytest_plugins = ["pytester", "tests.postgres"]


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


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Count a skipped test as failed.")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, which --no-skips forbids.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
