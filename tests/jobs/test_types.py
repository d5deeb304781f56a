import subprocess
import sys
from importlib.resources import files
from pathlib import Path


def test_mypy_knows_the_results_and_catches_wrong_arguments(tmp_path):
    command = [sys.executable, "-m", "mypy", "--strict", Path(__file__).with_name("typed_use.py")]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_the_packages_declare_their_types():
    assert all((files(package) / "py.typed").is_file() for package in ("sched_jobs", "sched_protocol"))
