"""Full disks and I/O errors under a real supervisor."""

import errno
import os
import signal
import subprocess
from pathlib import Path

import pytest

from sched_jobs import StoreFailed
from tests.harness import PATIENCE, wait_until


@pytest.fixture
def cramped(host):
    """Its state is on a 16 MiB file system, which only a private mount namespace has."""
    host.state.mkdir()
    script = 'mount -t tmpfs -o size=16m,mode=700 tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, host.state]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("user namespaces are not allowed here")
        enter = ["nsenter", f"-t{holder.pid}", "-U", "-m", "--preserve-credentials", f"--wd={host.folder}"]
        host.state = Path(f"/proc/{holder.pid}/root{host.state}")
        yield host.start("jobs", "--keep-runs", 1, "--keep-for", "1s", prefix=enter)


def fill(folder):
    with (folder / "ballast").open("wb", buffering=0) as ballast, pytest.raises(OSError) as full:  # noqa: PT011, PT012
        while True:
            ballast.write(bytes(2**16))
    assert full.value.errno == errno.ENOSPC


def refusal(host):
    """Try an enqueue that leaves no mark."""
    try:
        host.client.enqueue("sized", 0)
    except StoreFailed as error:
        return str(error)
    return None


def noted(host):
    return sorted(map(int, host.lines("notes")))


def test_a_queue_that_fills_the_disk_is_refused_more_and_makes_room_by_running(cramped):
    client, accepted = cramped.client, []
    client.pause()
    with pytest.raises(StoreFailed, match="too full"):  # noqa: PT012
        for number in range(1000):
            client.enqueue("note", number, bytes(200_000))
            accepted.append(number)

    client.resume()

    wait_until(lambda: len(noted(cramped)) >= len(accepted))
    assert noted(cramped) == accepted
    wait_until(lambda: client.status().runs["succeeded"] <= 1 and not client.health())
    wait_until(lambda: os.statvfs(cramped.state).f_bavail * 2 > os.statvfs(cramped.state).f_blocks)
    assert not refusal(cramped)


def test_a_disk_that_another_program_fills_costs_nothing_that_was_acknowledged(cramped):
    client = cramped.client
    client.enqueue_many("held", [(number,) for number in range(300)])
    wait_until(lambda: len(noted(cramped)) == 2)

    fill(cramped.state)
    (cramped.folder / "go").touch()

    assert "full" in refusal(cramped)
    wait_until(lambda: [problem.kind for problem in client.health()] == ["store"])
    (cramped.state / "ballast").unlink()
    wait_until(lambda: not refusal(cramped))
    wait_until(lambda: len(noted(cramped)) >= 300)
    assert noted(cramped) == list(range(300))


def test_workers_that_die_on_a_full_disk_come_back_with_the_room(cramped):
    run = cramped.client.enqueue("held", 1)
    wait_until(lambda: noted(cramped))
    workers = cramped.worker_pids()
    fill(cramped.state)
    cramped.client.pause("note")
    cramped.wait_for_log("Nothing can be recorded")  # or the dead workers' files would go, and make room

    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    cramped.wait_for_log("No space left")
    (cramped.folder / "go").touch()
    (cramped.state / "ballast").unlink()

    assert run.wait(PATIENCE).state == "succeeded"
    wait_until(lambda: len(cramped.worker_pids()) == 2)


def test_io_errors_are_refused_with_the_cause_and_a_run_that_ends_meanwhile_is_not_repeated(host):
    client = host.start("jobs").client
    runs = client.enqueue_many("held", [(number,) for number in range(10)])
    wait_until(lambda: len(noted(host)) == 2)

    with host.failing_writes():
        (host.folder / "go").touch()

        assert "I/O error" in refusal(host)
        assert "I/O error" in client.health()[0].text
        assert not runs[-1].status().finished  # reads go on
    assert [run.wait(PATIENCE).attempts for run in runs] == [1] * 10
    assert noted(host) == list(range(10))
    assert not refusal(host)
    assert not client.health()


def test_a_start_on_a_full_disk_names_the_cause_and_the_next_one_has_lost_nothing(cramped):
    run = cramped.client.enqueue("held", 1)
    wait_until(lambda: noted(cramped))
    cramped.kill()
    fill(cramped.state)

    assert cramped.restart(wait=False).wait_for_exit() == 1

    assert "No space left" in cramped.log or "disk is full" in cramped.log
    assert "Traceback" not in cramped.log
    (cramped.state / "ballast").unlink()
    (cramped.folder / "go").touch()
    cramped.restart()
    assert run.wait(PATIENCE).state == "succeeded"
