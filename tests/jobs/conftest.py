import pytest

from sched_jobs.define.registry import registry


@pytest.fixture(autouse=True)
def _forget_jobs_defined_by_the_test():
    earlier = set(registry.jobs())
    yield
    for job in set(registry.jobs()) - earlier:
        registry.remove_job(job)
