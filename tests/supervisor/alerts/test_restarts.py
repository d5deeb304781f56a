"""What the notifier has told, and has yet to deliver, outlives real kills and a failover."""

import os
import zlib

import psutil
import pytest

from sched_protocol.durations import DAY
from sched_protocol.limits import MIB
from sched_protocol.requests import ReadIncidents, SaveIncidents
from sched_supervisor.alerts.delivery import BACKLOG, Unsent
from sched_supervisor.alerts.incidents import FIRST_GAP, Incidents, Key, Notice
from sched_supervisor.alerts.notifier import Memory, pack, unpack
from tests.harness import TIMEOUT, wait_until

JOBS = """
from sched_jobs import job

@job(retry=1)
def mail(works):
    assert works

@job(retry=1)
def bill(works):
    assert works
"""
KEY, BAD = Key("failing", "mail"), Notice("mail failed", "boom")


def run(client, job, works):
    client.enqueue(f"jobs.{job}", works).wait(TIMEOUT)


def wait_until_saved(client, incidents, unsent=0):
    def is_saved():
        memory = unpack(client.request(ReadIncidents()))
        told = sum(incident.is_reported for incident in memory.incidents)
        return memory.read_until and (told, sum(map(len, memory.unsent.values()))) == (incidents, unsent)

    wait_until(is_saved)


def notifier_of(supervisor):
    children = psutil.Process(supervisor.pid).children()
    [notifier] = (child for child in children if "sched_supervisor.alerts" in child.cmdline())
    return notifier


def test_a_new_notifier_repeats_nothing_and_tells_what_happened_without_one(supervisor, receiver):
    client = supervisor.serve(JOBS, "--notify", receiver.url, workers=1).client
    run(client, "mail", False)
    wait_until_saved(client, incidents=1)
    notifier = notifier_of(supervisor)
    notifier.suspend()
    run(client, "mail", False)
    run(client, "bill", False)
    run(client, "bill", True)
    notifier.kill()
    receiver.wait_for("jobs.bill failed")
    run(client, "mail", True)
    assert "2 times" in receiver.wait_for("jobs.mail recovered")["message"]
    receiver.wait_for("jobs.bill recovered")
    assert len(receiver.messages) == 4


@pytest.mark.parametrize("is_failover", [False, True], ids=["sqlite", "failover"])
def test_the_next_supervisor_sends_the_unsent_and_the_recovery(
    new_supervisor, receiver, request, is_failover
):
    flags = ["--notify", receiver.url]
    if is_failover:
        flags += ["--store", request.getfixturevalue("postgres_url")]
    old = new = new_supervisor().serve(JOBS, *flags, workers=1)
    if is_failover:
        new = new_supervisor().serve(JOBS, *flags, workers=1, wait=False)
        new.wait_for_log("Standing by")
    run(old.client, "mail", False)
    wait_until_saved(old.client, incidents=1)
    receiver.status = 503
    run(old.client, "bill", False)
    wait_until_saved(old.client, incidents=2, unsent=1)
    assert b"s3cret" not in zlib.decompress(old.client.request(ReadIncidents()))

    notifier_of(old).kill()
    old.kill()
    receiver.status = 200
    if not is_failover:
        new.restart()
    receiver.wait_for("jobs.bill failed")
    run(new.client, "mail", True)
    receiver.wait_for("jobs.mail recovered")
    assert receiver.titles == ["jobs.mail failed", "jobs.bill failed", "jobs.mail recovered"]


def test_stored_bytes_that_cannot_be_read_are_replaced_and_what_is_wrong_is_told(supervisor, receiver):
    client = supervisor.serve(JOBS, workers=1).client
    run(client, "mail", False)
    client.request(SaveIncidents(zlib.compress(b"\x81\xa9incidents\x07")))
    supervisor.stop()
    supervisor.start("jobs", "--notify", receiver.url, workers=1)
    assert "AssertionError" in receiver.wait_for("jobs.mail failed")["message"]
    supervisor.wait_for_log("The stored incidents cannot be read")
    wait_until_saved(client, incidents=1)


@pytest.mark.parametrize("packed", [b"", b"junk", zlib.compress(b"\xc1"), pack(Memory(read_until=1))[:-3]])
def test_bytes_of_any_other_kind_are_an_empty_memory(packed):
    assert unpack(packed) == Memory()


@pytest.mark.parametrize("saved_at", [DAY, 100 * DAY], ids=["same clock", "clock set back"])
def test_the_gap_until_the_next_notice_is_kept_and_no_clock_makes_it_longer(saved_at):
    old, new = Incidents(), Incidents()
    old.record(KEY, BAD, saved_at)
    old.due(saved_at)
    new.restore(unpack(pack(Memory(old.copies()))).incidents, DAY)
    new.record(KEY, BAD, DAY + 1)
    assert new.due(DAY + FIRST_GAP - 1) == []
    assert len(new.due(DAY + FIRST_GAP)) == 1


def test_a_memory_that_is_too_large_gives_up_its_oldest_messages():
    incidents = Incidents()
    incidents.record(KEY, BAD, 0)
    unsent = [Unsent(Notice("failed", os.urandom(2000).hex()), "host", at) for at in range(BACKLOG)]
    packed = pack(Memory(incidents.copies(), 1.0, {"hook": unsent}))
    kept = unpack(packed)
    assert len(packed) <= MIB
    assert (kept.incidents, kept.unsent["hook"][-100:]) == (incidents.copies(), unsent[-100:])
