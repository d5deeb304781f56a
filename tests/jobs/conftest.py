import pytest

from sched_jobs.define.job import defined


@pytest.fixture(autouse=True)
def _forget_jobs_defined_by_the_test():
    count = len(defined)
    yield
    del defined[count:]
