"""The jobs, run by the real engine on a virtual clock."""

from datetime import datetime

import pytest
from sched_jobs import RunFailed

from bookings import jobs

NOON = datetime(2030, 5, 15, 12).astimezone()
DAY = "2030-05-17"

pytestmark = pytest.mark.sched(start=NOON)


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("BOOKINGS_DB", str(tmp_path / "bookings.db"))


def hold(sched, guest, room=12):
    return jobs.hold.using(scheduled_for=sched.now).enqueue(room, DAY, guest).result()


def book(sched, guest):
    jobs.confirm.enqueue(hold(sched, guest))
    sched.drain()


def test_a_held_room_is_refused_to_another_guest(sched):
    assert hold(sched, "a@example.org") == hold(sched, "a@example.org")
    with pytest.raises(RunFailed, match="room 12 is taken"):
        hold(sched, "b@example.org")


def test_a_hold_runs_out_after_a_quarter_of_an_hour(sched):
    number = hold(sched, "a@example.org")
    sched.advance("14m")
    assert sched.events() == []

    sched.advance("1m")
    assert [(e.channel, e.event, e.data) for e in sched.events()] == [
        (f"day:{DAY}", "released", {"room": 12})
    ]
    with pytest.raises(RunFailed, match="has run out"):
        jobs.confirm.enqueue(number).result()
    assert hold(sched, "b@example.org") != number


def test_a_confirmed_booking_stays_and_is_mailed_once(sched, caplog):
    book(sched, "a@example.org")
    book(sched, "a@example.org")
    sched.advance("20m")
    assert sched.events() == []
    assert caplog.messages == [f"mail to a@example.org: Room 12 is yours on {DAY}."]


def test_guests_are_reminded_on_the_day_before(sched):
    sched.only(jobs.remind_guests)
    book(sched, "a@example.org")
    sched.advance("3d")
    assert [run.result for run in sched.runs(jobs.remind_guests)] == [1, 0, 0]


def test_bookings_are_deleted_after_a_year(sched):
    sched.only(jobs.clean_up)
    book(sched, "a@example.org")
    sched.advance("365d")
    assert not any(run.result for run in sched.runs(jobs.clean_up))
    sched.advance("5d")
    assert sum(run.result for run in sched.runs(jobs.clean_up)) == 1
