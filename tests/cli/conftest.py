import os

import pytest
from click.testing import CliRunner

from sched_supervisor.cli.sched import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory, with no SCHED_ variable set."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("SCHED_")]:
        monkeypatch.delenv(name)
    return tmp_path


@pytest.fixture
def cli(folder):
    """Runs `sched` in this process, which costs a fraction of starting one, and checks its exit code."""

    def run(*words, code=0):
        result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run
