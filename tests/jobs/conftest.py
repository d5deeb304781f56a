import pytest

from sched_jobs import definition


@pytest.fixture(autouse=True)
def _forget_jobs_defined_by_the_test():
    count = len(definition.defined)
    yield
    del definition.defined[count:]
