"""The supervisor alone works out the coming slots, and they are the ones that then fire."""

import json
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from msgspec.structs import force_setattr

from sched_jobs import Client, InvalidRequest, UnknownJob, cron, every, job, once
from sched_protocol.requests import CHUNK, ListSlots

START = datetime(2030, 1, 1, 0, 0, 0, 123457, UTC)
pytestmark = pytest.mark.sched(start=START)


@pytest.fixture
def note():
    @job(name="note", overlap="allow")
    def note():
        pass

    return note


def test_the_slots_that_are_listed_are_those_that_fire(sched, note):
    random = Random(1)
    for number in range(20):
        note.schedule(f"every-{number}", every(random.uniform(100, 900)))
    note.schedule("cron", cron("*/5 * * * *"))
    note.schedule("once", once(START + timedelta(minutes=7)))

    foretold = sched.client.slots("note", 100)
    sched.advance_to(foretold[-1].at + timedelta(milliseconds=1))

    fired = sorted((run.scheduled_for, run.schedule) for run in sched.runs(note))
    assert fired == [(slot.at, slot.schedule) for slot in foretold]


@pytest.mark.parametrize("start", [None, START])
def test_more_slots_and_schedules_than_one_answer_holds_come_whole_and_in_order(sched, note, start):
    names = [f"{number:04}" for number in range(CHUNK + 20)]
    for name in names:
        note.schedule(name, every(60.1))

    slots = sched.client.slots("note", 2 * len(names) + 3, start=start)

    assert [slot.schedule for slot in slots] == [*names, *names, *names[:3]]
    assert len({slot.at for slot in slots}) == 3


def test_an_interval_that_counts_from_the_finish_has_one_known_slot(sched, note):
    note.schedule("rest", every("1m", after_finish=True))

    assert sched.client.next("note") == [START + timedelta(minutes=1)]


def test_an_unknown_job_is_named(sched):
    with pytest.raises(UnknownJob):
        sched.client.next("nothing")


@pytest.mark.parametrize(("field", "value"), [("limit", CHUNK), ("start", 0.0), ("after", (START, ""))])
def test_a_grid_that_would_hold_up_a_turn_is_refused(sched, note, field, value):
    request = ListSlots("note", 10, grid=(0.0, 60.0))
    force_setattr(request, field, value)

    with pytest.raises(InvalidRequest, match="a grid goes with"):
        sched.client.request(request)


def test_a_start_beyond_the_calendar_is_refused(sched, note):
    with pytest.raises(ValueError, match="start must lie between the years"):
        sched.client.slots("note", start=datetime(9999, 12, 31, tzinfo=UTC))


def test_a_schedule_without_a_zone_is_read_in_the_supervisors(supervisor):
    source = "from sched_jobs import daily, job\n@job(daily('09:00'))\ndef report(): pass"
    supervisor.serve(source, workers=1, env={"TZ": "Asia/Tokyo"})

    assert [slot.hour for slot in Client(supervisor.state).next("jobs.report", 3)] == [0, 0, 0]
    shown = json.loads(supervisor.sched("next", "jobs.report", "--json").stdout)
    assert {slot["at"][10:] for slot in shown} == {"T09:00:00+09:00"}
