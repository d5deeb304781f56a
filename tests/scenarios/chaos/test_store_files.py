"""Damaged stores and backups, with a real supervisor."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from sqlite3 import connect
from threading import Event

import pytest

from sched_jobs import StoreFailed, UnknownRun
from tests.harness import TIMEOUT, is_alive, wait_until

PAGE = 4096


@pytest.fixture
def store(host):
    """The file of a stopped supervisor, with runs in its queue."""
    host.start("jobs", "--paused", workers=1)
    host.client.enqueue_many("note", [(number,) for number in range(2000)])
    host.stop()
    return host.state / "sched.db"


@pytest.mark.parametrize(
    "harm",
    [
        pytest.param(lambda data: b"", id="emptied"),
        pytest.param(lambda data: data[: len(data) // 2], id="cut short"),
        pytest.param(lambda data: b"x" * 100 + data[100:], id="header overwritten"),
        pytest.param(lambda data: data[:PAGE].ljust(len(data), b"\0"), id="tables zeroed"),
    ],
)
def test_a_damaged_store_stops_the_start_and_is_left_as_it_is(host, store, harm):
    damaged = harm(store.read_bytes())
    store.write_bytes(damaged)

    assert host.restart(wait=False).wait_for_exit() == 1

    assert f"{store} is damaged" in host.log
    assert "Traceback" not in host.log
    assert store.read_bytes() == damaged


def test_damage_that_is_met_only_later_is_reported_to_clients(host, store):
    data = bytearray(store.read_bytes())
    page = [
        start for start in range(0, len(data), PAGE) if b"readynotedefault" in data[start : start + PAGE]
    ][10]
    data[page : page + PAGE] = bytes(PAGE)
    store.write_bytes(data)
    host.restart()

    with pytest.raises(StoreFailed, match="is damaged"):
        host.client.runs()

    host.wait_for_log("is damaged")


def test_a_backup_under_load_starts_a_supervisor_with_all_that_was_acknowledged(host, new_supervisor):
    client, done, acknowledged = host.start("jobs").client, Event(), []
    client.pause("note")

    def enqueue_until_done():
        for number in count():
            client.enqueue("note", number)
            client.enqueue("sized", 100)
            acknowledged.append(number)
            if done.wait(0.002):
                return

    copy = new_supervisor()
    copy.write("jobs.py", (host.folder / "jobs.py").read_text())
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(enqueue_until_done)
        try:
            wait_until(lambda: len(acknowledged) > 50 or load.done())
            before = list(acknowledged)
            host.sched("backup", copy.folder / "copy.db")
        finally:
            done.set()
        load.result()

    copy.start("jobs", "--store", "copy.db").client.resume("note")

    wait_until(lambda: set(before) <= set(map(int, copy.lines("notes"))))


def test_a_copy_by_sqlite_itself_after_a_crash_has_every_acknowledged_run(host, new_supervisor):
    client = host.start("jobs", "--paused", workers=1).client
    acknowledged = [client.enqueue("sized", size).id for size in range(20)]
    host.kill()
    copy = new_supervisor()
    copy.write("jobs.py", (host.folder / "jobs.py").read_text())
    with (
        closing(connect(host.state / "sched.db")) as source,
        closing(connect(copy.folder / "copy.db")) as target,
    ):
        source.backup(target)

    client = copy.start("jobs", "--store", "copy.db", workers=1).client
    client.resume()

    assert [len(client.get(run).result(TIMEOUT)) for run in acknowledged] == list(range(20))


def test_a_handle_from_after_a_backup_finds_no_other_run_once_that_is_restored(host):
    client = host.start("jobs", workers=1).client
    host.sched("backup", "backup.db")
    later = client.enqueue("sized", 1)
    host.stop()
    shutil.copyfile(host.folder / "backup.db", host.state / "sched.db")
    host.restart()

    assert client.enqueue("sized", 2).result(TIMEOUT) == bytes(2)
    with pytest.raises(UnknownRun):
        client.show(later.id)


@pytest.mark.parametrize("is_idle", [False, True], ids=["at an enqueue", "idle"])
def test_a_supervisor_whose_store_is_deleted_acknowledges_nothing_and_exits_with_the_cause(host, is_idle):
    host.start("jobs", workers=1).client.enqueue("held", 1)
    wait_until(lambda: host.lines("notes"))
    workers = host.worker_pids()

    for path in host.state.glob("sched.db*"):
        path.unlink()

    if not is_idle:
        run = host.client.enqueue("sized", 1)
    assert host.wait_for_exit() == 1
    assert "was deleted or moved while it was in use" in host.log
    assert "Traceback" not in host.log
    wait_until(lambda: not any(map(is_alive, workers)))
    if not is_idle:  # It went to the inbox, and so outlives the store.
        host.restart()
        assert run.wait(60).state == "succeeded"
