"""The product and the example, installed into empty environments outside the checkout."""

import re
import shutil
import sqlite3
import subprocess
import sys
import venv
import zipfile
from contextlib import closing

import pytest

from tests.harness import ROOT, TIMEOUT, Supervisor, wait_until

pytestmark = pytest.mark.timeout(900)


class Installed(Supervisor):
    def start_from(self, environment):
        self.env.pop("PYTHONPATH", None)
        self._command = [environment / "bin/sched-supervisor", "--workers", "2"]
        return self.restart()


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the working tree, without what git ignores."""
    copy = tmp_path / "source"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "build", "dist")
    shutil.copytree(ROOT, copy, ignore=ignored)
    return copy


@pytest.fixture
def squatter(tmp_path):
    """The address of an index on which a stranger has published a higher version under our name."""
    folder = tmp_path / "index/sched-supervisor"
    folder.mkdir(parents=True)
    name = "sched_supervisor-99.0"
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as empty:
        empty.writestr(
            f"{name}.dist-info/METADATA", "Metadata-Version: 2.1\nName: sched-supervisor\nVersion: 99.0"
        )
        empty.writestr(
            f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        empty.writestr(f"{name}.dist-info/RECORD", "")
    (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{name}-py3-none-any.whl">99.0</a>')
    return folder.parent.as_uri()


def wheel(source, project):
    """Each of these prepares the project as the docs say, and gives the arguments of `pip install`."""
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", project / "requirements", source)
    page = (ROOT / "docs/how-to/deploying.md").read_text()
    (everywhere,) = set(
        re.findall(r"(?<!`)pip install (?:--no-cache-dir )?(.*?) *(?:#.*)?$", page, re.MULTILINE)
    )
    return everywhere


def git_url(source, project):
    git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "All")
    url = source.as_uri().replace("file://", "file://localhost")  # Older pips want a host in a requirement.
    dependency = f"sched-supervisor @ git+{url}@{run(*git, 'rev-parse', 'HEAD').strip()}"
    settings = project / "pyproject.toml"
    text = settings.read_text().replace('"sched-supervisor"', f'"{dependency}"')
    settings.write_text(f"{text}\n[tool.hatch.metadata]\nallow-direct-references = true\n")
    return "."


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_supervisor_runs_the_example_beside_a_users_own_worker_py(
    tmp_path, source, squatter, package
):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)  # as `python -m venv` does
    project = source / "examples/bookings"
    pip = (
        sys.executable,
        "-m",
        "pip",
        "--python",
        environment,
        "install",
        "--no-compile",
        "--extra-index-url",
        squatter,
    )
    run("sh", "-c", f'"$@" {package(source, project)}', "sh", *pip, cwd=project)
    shutil.rmtree(source)

    with closing(Installed(tmp_path / "hotel")) as hotel:
        for name in ("worker", "supervisor", "protocol"):
            hotel.write(f"{name}.py", "raise SystemExit('a file of the user was imported')")
        client = hotel.start_from(environment).client
        hold = ["run", "bookings.jobs.hold", "12", '"2030-05-17"', '"a@example.org"', "--wait"]
        assert hotel.run(environment / "bin/sched", *hold).stdout.strip() == "1"
        client.enqueue("bookings.jobs.confirm", 1).result(TIMEOUT)
        (mail,) = wait_until(lambda: client.runs(job="bookings.jobs.send_confirmation", state="succeeded"))
        assert "mail to a@example.org" in "".join(chunk.text for chunk in client.logs(mail))
        assert hotel.stop() == 0
        with closing(sqlite3.connect(hotel.folder / "bookings.db")) as database:
            assert database.execute("SELECT room, held_until FROM bookings").fetchall() == [(12, None)]


def test_the_demo_kills_a_worker_shows_the_recovery_and_ends_by_itself(tmp_path, source, monkeypatch):
    monkeypatch.setenv("PYTHON", sys.executable)
    shown = run(source / "scripts/demo", cwd=tmp_path)
    assert "kill -9" in shown
    assert "started again on another worker" in shown
    assert "mail to guest8@example.org" in shown
