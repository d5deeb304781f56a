import pytest

from sched_jobs.define.registry import registry


@pytest.fixture(autouse=True)
def _forget_jobs_defined_by_the_test(monkeypatch):
    monkeypatch.setattr(registry, "_jobs", [*registry.jobs()])
