"""Jitter delays the runs of slots, and does nothing else."""

from contextlib import closing

import pytest

from sched_jobs import cron, every
from sched_protocol.jobs import JobSpec
from tests.supervisor.core.scheduling.rig import Rig


def delays(rig, **where):
    runs = reversed(rig.client.runs(state="succeeded", **where))
    return [(run.started_at - run.scheduled_for).total_seconds() for run in runs]


def work_for(rig, seconds, each):
    """Let that much time pass, in which each run takes `each` seconds or up to one less."""
    rig.slow.add("job")
    for _ in range(seconds):
        rig.advance(1)
        if rig.running and rig.client.show(rig.running[0].run).started_at.timestamp() + each - 1 < rig.now:
            rig.finish()


def test_runs_start_within_the_jitter_and_see_their_slots(rig):
    rig.boot(JobSpec("job", cron("* * * * *", "UTC", jitter="30s"), missed="skip"))
    rig.advance("20m30s")

    assert (rig.slots(), rig.skipped()) == ([60 * number for number in range(1, 21)], [])
    assert 0 < min(delays(rig)) < 10 < 20 < max(delays(rig)) <= 30


def test_the_delay_differs_between_jobs_and_schedules(rig):
    rule = cron("0 * * * *", "UTC", jitter="30m")
    rig.boot(JobSpec("one", rule), JobSpec("two", rule))
    for name in "abc":
        rig.client.schedule("one", name, rule)
    rig.advance("90m")

    assert len(set(delays(rig))) == 5


@pytest.mark.parametrize(("before", "down"), [(0, 0), (3601, 1), (3599, 2)])
def test_the_delay_is_the_same_after_a_restart(rig, before, down):
    spec = JobSpec("job", every("1h", jitter="30m"))
    with closing(Rig()) as undisturbed:
        undisturbed.boot(spec)
        undisturbed.advance("150m")
        expected = delays(undisturbed)
    rig.boot(spec)
    rig.advance(before)
    rig.restart(after=down)
    rig.advance(9000 - before - down)

    assert delays(rig) == expected
    assert len(expected) == 2


@pytest.mark.parametrize("overlap", ["skip", "queue", "allow"])
def test_jitter_that_is_longer_than_the_interval_reorders_and_skips_nothing(rig, overlap):
    rig.boot(JobSpec("job", every("10s", jitter="1h"), overlap=overlap))
    rig.advance(410)

    assert (rig.slots(), rig.skipped()) == ([10 * number for number in range(1, 41)], [])


@pytest.mark.parametrize("overlap", ["skip", "queue"])
def test_a_run_that_fits_its_interval_costs_no_slot_however_late_it_starts(rig, overlap):
    rig.boot(JobSpec("job", every("10s", jitter="9s"), overlap=overlap))
    work_for(rig, 309, each=9)

    assert (rig.slots(), rig.skipped()) == ([10 * number for number in range(1, 31)], [])


@pytest.mark.parametrize(("overlap", "ran"), [("skip", [60, 240, 420]), ("queue", [60, 120, 240, 360])])
def test_a_run_that_is_too_long_costs_the_same_slots_as_without_jitter(rig, overlap, ran):
    rig.boot(JobSpec("job", every("1m", jitter="5s"), overlap=overlap))
    work_for(rig, 470, each=130)

    assert rig.slots() == ran
    assert {run.reason for run in rig.client.runs(state="skipped")} == {"overlap"}
    assert rig.skipped()[0][:3] == ((120, 120, 1) if overlap == "skip" else (180, 180, 1))


def test_a_catch_up_loses_no_slot_to_jitter(rig):
    rig.boot(JobSpec("job", every("1m", jitter="5s"), missed="all"))
    rig.restart(after=330)

    assert (rig.slots(), rig.skipped()) == ([60, 120, 180, 240, 300], [])


def test_after_finish_adds_the_jitter_to_each_wait(rig):
    rig.boot(JobSpec("job", every("1m", after_finish=True, jitter="10s")))
    rig.advance(220)

    assert len(delays(rig)) == 3
    assert rig.slots()[1] == pytest.approx(120 + delays(rig)[0])


def test_a_run_that_waits_out_its_jitter_outlasts_an_edit_and_a_step_back(rig):
    rig.boot(JobSpec("job", cron("0 13 * * *", "UTC", jitter="30m")))
    rig.advance("1h")
    rig.reload(JobSpec("job", cron("0 13 * * *", "UTC", jitter="10m")))
    rig.step(-3600)
    rig.advance("30m")
    assert rig.slots() == [3600]
    rig.advance("2h")
    assert rig.slots() == [3600]


def test_jitter_makes_no_run_expire(rig):
    rig.boot(JobSpec("job"))
    rig.client.using(expires="1s").schedule("job", "stored", every("1h", jitter="30m"))
    rig.advance("150m")

    assert rig.slots() == [3600, 7200]


def test_why_names_jitter_as_a_cause_of_the_wait(rig):
    rig.boot(JobSpec("job", every("1h", jitter="30m")))
    rig.advance("1h")

    assert rig.client.why("job").holds == ["It has 1 run queued for later, by jitter, a delay or a retry."]
