from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("jobs.py").read_text()


@pytest.fixture
def host(supervisor):
    """A supervisor with this folder's jobs beside it, not yet started."""
    supervisor.write("jobs.py", SOURCE)
    return supervisor


@pytest.fixture
def running(host):
    return host.start("jobs")
