"""Restarts and reloads, with jobs that are the same, edited, renamed or gone."""

import os
import subprocess
import sys

import pytest

from sched_jobs import daily, every
from sched_protocol.jobs import JobSpec
from sched_protocol.schedules import AtStart


def test_restarts_do_not_postpone_an_interval(rig):
    rig.boot(JobSpec("job", every(100)))
    for _ in range(7):
        rig.advance(29)
        rig.restart(after=1)
    assert rig.slots() == [100, 200]


@pytest.mark.parametrize("missed", ["latest", "skip", "all"])
def test_run_at_start_runs_at_each_start_but_no_reload_and_keeps_the_anchor(rig, missed):
    spec = JobSpec("job", every(100, run_at_start=True), missed=missed)
    rig.boot(spec)
    rig.advance(10)
    rig.reload(spec)
    rig.restart(after=20)
    rig.advance(70)
    assert rig.slots() == [0, 30, 100]
    rig.restart(after=150)
    assert rig.slots()[3:] == [250 if missed == "skip" else 200]


def test_a_schedule_of_starts_alone_fires_at_each_and_never_between(rig):
    rig.boot(JobSpec("job", AtStart(), missed="skip"))
    rig.advance("2d")
    rig.restart(after=10)
    rig.advance("2d")
    assert (rig.slots(), rig.skipped()) == ([0, 2 * 86_400 + 10], [])


def test_a_change_of_policy_keeps_the_schedule_where_it_was(rig):
    rig.boot(JobSpec("job", every(100)))
    rig.restart(JobSpec("job", every(100), priority=3), after=50)
    rig.advance(50)
    assert rig.slots() == [100]


def test_an_edited_interval_counts_from_the_edit(rig):
    rig.boot(JobSpec("job", every(100)))
    rig.advance(50)
    rig.reload(JobSpec("job", every(20)))
    rig.advance(50)
    assert rig.slots() == [70, 90]


def test_a_job_that_moves_out_of_a_paused_queue_goes_on(rig):
    rig.boot(JobSpec("job", every(10)))
    rig.client.pause(queue="default")
    rig.advance(15)
    rig.reload(JobSpec("job", every(10), queue="other"))
    assert rig.slots() == [10]


def test_an_alias_takes_over_anchor_history_schedules_and_pause(rig):
    rig.boot(JobSpec("old", every(100)))
    rig.client.schedule("old", "extra", every(170))
    rig.advance(120)
    rig.client.pause("old")
    rig.restart(JobSpec("new", every(100), aliases=("old",)), after=10)
    assert [(job.name, job.state) for job in rig.client.jobs()] == [("new", "paused")]
    rig.client.resume("new")
    rig.advance(70)
    assert rig.slots() == [100, 170, 200]
    assert len(rig.client.runs(job="new")) == 3


def test_an_alias_that_is_added_a_deploy_late_leaves_one_schedule(rig):
    rig.boot(JobSpec("old", every(100)))
    rig.restart(JobSpec("new", every(100)), after=10)
    rig.restart(JobSpec("new", every(100), aliases=("old",)), after=10)
    rig.advance(100)
    assert rig.slots() == [110]


def test_a_rename_in_mid_run_still_sees_the_overlap(rig):
    rig.slow = {"old"}
    rig.boot(JobSpec("old", every(10)))
    rig.advance(10)
    rig.reload(JobSpec("new", every(10), aliases=("old",)))
    rig.advance(10)
    rig.finish()
    rig.advance(10)
    assert rig.slots() == [10, 30]


@pytest.mark.parametrize("code", [[], [JobSpec("job")]], ids=["job", "schedule"])
def test_what_is_removed_stops_firing_and_returns_without_catching_up(rig, code):
    rig.boot(JobSpec("job", every(10), missed="all"))
    rig.reload(*code)
    rig.advance(95)
    assert (rig.client.runs(), rig.client.health()) == ([], [])
    rig.reload(JobSpec("job", every(10), missed="all"))
    rig.advance(10)
    assert rig.slots() == [105]


def test_a_removed_job_keeps_its_added_schedules_without_piling_up_runs(rig):
    rig.boot(JobSpec("job"))
    rig.client.schedule("job", "tenant", every(10))
    rig.reload()
    rig.advance(35)
    assert [problem.kind for problem in rig.client.health()] == ["no_worker"]
    rig.reload(JobSpec("job"))
    rig.advance(5)
    assert rig.slots() == [10, 40]


def test_a_schedule_with_no_zone_follows_a_change_of_the_local_one(tmp_path):
    script = f"""if True:
        from sched_jobs import daily
        from sched_supervisor import Scheduler
        scheduler = Scheduler(store={str(tmp_path)!r})
        scheduler.add_scheduled_job("job", daily("09:00"))
        print(scheduler.list()[0].next_at.hour)
    """
    hours = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"TZ": zone})
        for zone in ("UTC", "Asia/Tokyo")
    ]
    assert list(map(int, hours)) == [9, 0]


def test_a_deploy_leaves_added_schedules_alone(rig):
    rig.boot(JobSpec("job", every("1d")))
    rig.client.schedule("job", "tokyo", daily("22:00", "Asia/Tokyo"))
    rig.restart(JobSpec("job"), after="2h")
    assert rig.slots() == [3600]


@pytest.mark.parametrize("code", [JobSpec("other"), JobSpec("job")], ids=["job", "schedule"])
def test_the_overdue_slots_of_what_is_removed_are_recorded(rig, code):
    rig.boot(JobSpec("job", every(10)))
    rig.restart(code, after=35)
    assert rig.skipped() == [(10, 30, 3, "the schedule was removed before it could fire")]
