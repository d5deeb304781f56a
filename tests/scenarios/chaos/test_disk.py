"""Full disks and I/O errors under a real supervisor."""

import errno
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent

import pytest

from sched_jobs import StoreFailed
from sched_protocol.limits import MIB
from tests.harness import TIMEOUT, wait_until


@pytest.fixture
def mount(host):
    """Starts the supervisor with its state on a small file system, which only a private namespace has."""
    with ExitStack() as held:

        def start(size, *args):
            host.state.mkdir()
            script = f'mount -t tmpfs -o size={size},mode=700 tmpfs "$0" && echo mounted && exec cat'
            command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, host.state]
            holder = held.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            if not holder.stdout.readline():
                pytest.skip("user namespaces are not allowed here")
            enter = [
                "nsenter",
                f"-t{holder.pid}",
                "-U",
                "-m",
                "--preserve-credentials",
                f"--wd={host.folder}",
            ]
            host.enter = enter
            host.state = Path(f"/proc/{holder.pid}/root{host.state}")
            return host.start("jobs", *args, prefix=enter)

        yield start


@pytest.fixture
def cramped(mount):
    return mount("16m", "--keep-runs", 1, "--keep-for", "1s")


@pytest.fixture
def modest(mount):
    """It has 100 MiB, and the default settings."""
    return mount("100m")


def fill(folder):
    with (folder / "ballast").open("ab", buffering=0) as ballast, pytest.raises(OSError) as full:  # noqa: PT011, PT012
        while True:
            ballast.write(bytes(2**16))
    assert full.value.errno == errno.ENOSPC


def free(host):
    disk = os.statvfs(host.state)
    return disk.f_bavail * disk.f_frsize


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


def test_workers_that_die_on_a_full_disk_are_replaced(cramped):
    run = cramped.client.enqueue("held", 1)
    wait_until(lambda: noted(cramped))
    workers = cramped.worker_pids()
    fill(cramped.state)

    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: len(set(cramped.worker_pids()) - set(workers)) == 2)
    (cramped.folder / "go").touch()

    assert run.wait(TIMEOUT).state == "succeeded"


def test_io_errors_are_refused_with_the_cause_and_a_run_that_ends_meanwhile_is_not_repeated(host):
    client = host.start("jobs").client
    runs = client.enqueue_many("held", [(number,) for number in range(10)])
    wait_until(lambda: len(noted(host)) == 2)

    with host.failing_writes():
        (host.folder / "go").touch()

        assert "I/O error" in refusal(host)
        assert "I/O error" in client.health()[0].text
        assert not runs[-1].status().finished  # reads go on
    assert [run.wait(TIMEOUT).attempts for run in runs] == [1] * 10
    assert noted(host) == list(range(10))
    assert not refusal(host)
    assert not client.health()


def test_history_gives_way_to_arguments_that_add_up_to_more_than_the_disk(modest):
    client = modest.client
    for number in range(150):
        client.enqueue("note", number, bytes(MIB)).result(TIMEOUT)

    assert not client.health()
    assert "Nothing can be recorded" not in modest.log


def test_history_gives_way_to_results_and_output_that_add_up_to_more_than_the_disk(modest):
    client = modest.client
    runs = client.enqueue_many("sized", [(MIB,)] * 150) + client.enqueue_many("loud", [(MIB // 2,)] * 40)

    assert runs[-1].wait(TIMEOUT).state == "succeeded"
    wait_until(lambda: not client.status().runs["queued"] + client.status().runs["running"])
    assert [run.error for run in client.runs() if run.error] == []
    assert "Nothing can be recorded" not in modest.log


def test_results_that_a_follower_needs_wait_for_room_and_leave_the_reserve(modest):
    client = modest.client
    with (modest.state / "ballast").open("wb") as ballast:
        ballast.truncate(0)
        os.posix_fallocate(ballast.fileno(), 0, 50 * MIB)
    client.pause()
    parts = client.enqueue_many("sized", [(MIB,)] * 50)
    follower = client.using(after=parts).enqueue("held", 1)
    client.resume()

    wait_until(lambda: any("no room for their results" in problem.text for problem in client.health()))
    assert free(modest) > 4 * MIB
    (modest.state / "ballast").unlink()

    wait_until(lambda: follower.status().state == "running")
    assert [len(part.result()) for part in parts] == [MIB] * 50


def test_health_fails_while_enqueues_are_refused_even_if_smaller_ones_would_fit(modest):
    client = modest.client
    client.pause()
    with pytest.raises(StoreFailed, match="too full"):  # noqa: PT012
        while True:
            client.enqueue("note", 1, bytes(8 * MIB))

    assert not refusal(modest)
    assert ["too full" in problem.text for problem in client.health()] == [True]
    client.delete(job="note")
    client.enqueue("note", 1, bytes(8 * MIB))
    assert not client.health()


@pytest.mark.parametrize("interruption", [None, "kill", "stop"])
@pytest.mark.parametrize("size", ["100m", "700m"], ids=["small reserve", "full reserve"])
def test_deleting_makes_room_on_a_disk_with_none_left(mount, size, interruption):
    modest, large = mount(size), MIB if size == "100m" else 2 * MIB
    client = modest.client
    client.pause()
    for _ in range(4):
        client.enqueue_many("note", [(1, bytes(large))] * 10 + [(2, bytes(1500))] * 1000)
    kept = client.enqueue("sized", 3)
    if interruption:
        getattr(modest, interruption)()
    fill(modest.state)
    if interruption:
        modest.restart()
        fill(modest.state)
    assert "full" in refusal(modest)

    assert client.delete(job="note") == 4040

    wait_until(lambda: free(modest) > 30 * MIB and not refusal(modest))
    client.resume()
    assert kept.result(TIMEOUT) == bytes(3)


def test_a_supervisor_that_has_no_room_even_for_its_workers_stays_up_so_that_runs_can_be_deleted(modest):
    client = modest.client
    client.pause()
    client.enqueue_many("note", [(1, bytes(MIB))] * 30)
    kept = client.enqueue("sized", 3)
    modest.kill()
    (modest.state / "sched.db.spare").unlink()
    fill(modest.state)

    modest.restart(wait=False).wait_for_log("No space left")

    assert client.delete(job="note") == 30
    client.resume()
    assert kept.result(TIMEOUT) == bytes(3)


def test_runs_go_on_finishing_on_a_disk_that_stays_full(cramped):
    client = cramped.client
    client.pause()
    client.enqueue_many("note", [(number,) for number in range(10_000)])
    fill(cramped.state)

    client.resume()

    wait_until(lambda: len(set(noted(cramped))) == 10_000)


def test_an_inbox_stops_growing_while_the_store_can_still_take_it_in(cramped):
    source = """
        from sched_jobs import Client, Unreachable
        client = Client(".sched", timeout=0.05)
        try:
            while True:
                print(client.enqueue("note", 1, bytes(50_000)).ref)
        except Unreachable as error:
            print(error)
    """
    cramped.kill()
    *refs, refusal = cramped.run(*cramped.enter, sys.executable, "-c", dedent(source)).stdout.splitlines()
    assert "its disk is too full" in refusal

    cramped.restart()

    assert len(refs) > 10
    assert cramped.client.get(refs[-1]).wait(TIMEOUT).state == "succeeded"
