"""Schedules that are added at run time."""

import pytest

from sched_jobs import daily, every, job
from sched_protocol.jobs import JobSpec
from sched_protocol.values import unpack_call


def test_each_has_its_own_arguments_and_zone(sched):
    @job
    def greet(name):
        return name

    greet.schedule("tokyo", daily("08:00", tz="Asia/Tokyo"), args=("Tokyo",))
    greet.schedule("lima", daily("08:00", tz="America/Lima"), kwargs={"name": "Lima"})
    sched.advance("1d")
    assert {run.result: run.scheduled_for.hour for run in sched.runs(greet)} == {"Tokyo": 23, "Lima": 13}
    assert [greet.unschedule("lima"), greet.unschedule("lima")] == [True, False]
    assert sched.advance("1d") == 1


def test_storing_one_again_changes_its_arguments_and_keeps_its_time(rig):
    rig.boot(JobSpec("job"))
    for number in range(5):
        rig.client.schedule("job", "tenant", every(100), args=(number,))
        rig.advance(20)
    assert rig.slots() == [100]
    assert list(unpack_call(rig.started[0].call)[0]) == [4]


def test_a_crowd_is_on_time_however_long_it_takes_to_fire(rig):
    rig.boot(JobSpec("job", missed="skip"))
    for tenant in range(1600):
        rig.client.schedule("job", tenant, daily("13:00", "UTC"))
    rig.engine.move_to(rig.origin + 3600)
    for _ in range(4):
        rig.engine.turn()
        rig.engine.move_to(rig.now + 20)
    rig.work()
    assert (rig.slots(), rig.skipped()) == ([3600] * 1600, [])


def test_many_that_catch_up_are_spread_over_turns(rig):
    rig.boot(JobSpec("job", missed="all", overlap="allow"))
    for tenant in range(8):
        rig.client.schedule("job", tenant, every(1))
    rig.engine.move_to(rig.now + 1000)
    queued = [rig.client.status().runs["queued"] for _ in range(3)]
    assert queued == [0, 5000, 8000]


@pytest.mark.parametrize(("after_finish", "entry"), [(False, (10, 30, 3)), (True, (10, 10, 1))])
def test_removing_one_in_a_pause_records_the_slots_that_it_was_owed(rig, after_finish, entry):
    rig.boot(JobSpec("job"))
    rig.client.schedule("job", "tenant", every(10, after_finish=after_finish))
    rig.client.pause()
    rig.advance(35)
    rig.client.unschedule("job", "tenant")
    assert rig.skipped() == [(*entry, "the schedule was removed before it could fire")]


def test_those_that_share_a_rule_keep_their_own_jobs_policy(rig):
    rig.boot(JobSpec("a", missed="skip"), JobSpec("b"), JobSpec("c", missed="all"))
    for name in "abc":
        rig.client.schedule(name, "tenant", daily("13:00", "UTC"))
    rig.restart(after="2d")
    assert sorted(task.job for task in rig.started) == ["b", "c", "c"]
