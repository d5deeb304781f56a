"""A dashboard or a notifier that keeps dying is a problem, as nobody may be looking at the log."""

import socket
import time

import psutil
import pytest

from sched_supervisor.server.sidecars import Sidecar
from tests.harness import wait_until


def child_of(host, module, but):
    for child in psutil.Process(host.pid).children():
        if child.pid not in but and f"sched_supervisor.{module}" in child.cmdline():
            return child
    return None


@pytest.fixture
def silent_url():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"json://127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.parametrize(("module", "title"), [("web", "dashboard"), ("alerts", "notifier")])
def test_health_fails_from_the_third_death_in_a_row(host, silent_url, module, title):
    host.start("jobs", *(["--web", "0"] if module == "web" else ["--notify", silent_url]), workers=1)
    killed = []
    for deaths in range(3):
        child = wait_until(lambda: child_of(host, module, killed))
        assert host.client.health() == [], deaths
        child.kill()
        killed.append(child.pid)
    [problem] = wait_until(host.client.health)
    assert (problem.kind, problem.subject, problem.count) == ("sidecar", title, 3)
    health = host.sched("health", check=False)
    assert health.returncode == 1
    assert f"The {title} has died 3 times in a row" in health.stdout
    assert "SIGKILL" in health.stdout


def test_the_deaths_of_one_term_do_not_count_in_the_next():
    notifier = Sidecar("alerts", {})
    for _ in range(3):
        notifier._started_at = time.monotonic()
        notifier._note_death(1)
    assert [problem.count for problem in notifier.problems()] == [3]
    notifier.stop()
    assert [*notifier.problems()] == []
