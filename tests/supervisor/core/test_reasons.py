"""A skipped slot or a cancelled run has a code for the reason, beside the sentence."""

from datetime import timedelta

import pytest

from sched_jobs import every, job, once


@pytest.fixture
def note():
    @job(name="note", missed="skip")
    def note():
        pass

    return note


def reasons(sched):
    return [run.reason for run in sched.runs(state="skipped")]


def test_slots_that_pass_in_a_pause(sched, note):
    note.schedule("often", every("1m"))
    sched.client.pause()
    sched.advance("5m30s")
    with sched.client.events(names="skipped", timeout=0) as events:
        sched.client.resume()
        sched.drain()
        assert [event.data["reason"] for event in events] == reasons(sched) == ["missed_while_paused"]


def test_a_time_that_had_passed(sched, note):
    note.schedule("late", once(sched.now - timedelta(hours=1)))
    sched.drain()

    assert reasons(sched) == ["added_too_late"]


def test_a_slot_behind_an_unfinished_run(sched):
    @job(every("1m"), rate="1/h")
    def throttled():
        pass

    sched.advance("5m")

    assert reasons(sched) == ["overlap"]


def test_overdue_slots_of_a_schedule_that_is_edited_and_then_removed(sched, note):
    note.schedule("often", every("1m"))
    sched.client.pause()
    sched.advance("2m")
    note.schedule("often", every("30s"))
    sched.advance("2m")
    note.unschedule("often")

    assert reasons(sched) == ["schedule_edited", "schedule_removed"]


def test_a_cancel_and_its_followers_until_a_retry(sched, note):
    parent = note.enqueue()
    follower = note.using(after=parent).enqueue()

    parent.cancel()
    sched.drain()
    assert [run.status().reason for run in (parent, follower)] == [
        "cancelled_on_request",
        "parent_did_not_succeed",
    ]

    parent.retry()
    follower.result()
    assert [run.status().reason for run in (parent, follower)] == [None, None]
