"""Damaged stores and backups, with a real supervisor."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import pytest

from sched_jobs import StoreFailed
from tests.harness import wait_until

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
