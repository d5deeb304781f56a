import pytest

from sched_jobs import job


@pytest.fixture
def calls():
    return []


@pytest.fixture
def broken():
    """The steps fail for these arguments."""
    return set()


@pytest.fixture
def steps(sched, calls, broken):
    """Makes jobs that note their calls, and return their argument."""
    sched.raise_errors = False

    def make(name, **options):
        def step(value=None):
            calls.append(f"{name} {value}")
            if str(value) in broken:
                raise KeyError(value)
            return value

        return job(name=name, **options)(step)

    return make
