import itertools
from contextlib import ExitStack

import pytest

from sched_jobs import Client
from tests.harness import TIMEOUT
from tests.scenarios.remote.cluster import Machine, Traces, addresses


@pytest.fixture
def traces(tmp_path):
    traces = Traces(tmp_path / "traces")
    yield traces
    traces.release()


@pytest.fixture
def machine(tmp_path, traces):
    """Makes machines on which nothing runs yet, and ends what does at the end."""
    numbers = itertools.count(1)
    with ExitStack() as made:

        def make():
            one = Machine(tmp_path / f"machine{next(numbers)}", traces)
            made.callback(one.close)
            return one

        yield make


@pytest.fixture
def leader(machine):
    """With no workers of its own."""
    return machine().listen()


@pytest.fixture
def store(postgres_url):
    return "--store", postgres_url, "--lease", "1h"


@pytest.fixture
def dial(monkeypatch):
    def client(key, *supervisors, timeout=TIMEOUT):
        monkeypatch.setenv("SCHED_KEY", key)
        return Client(addresses(*supervisors), timeout=timeout)

    return client
