"""Slots that pass while nothing can fire, and clocks that are set."""

from datetime import UTC, datetime
from random import Random

import pytest

from sched_jobs import cron, daily, every, once
from sched_protocol.durations import DAY, HOUR
from sched_protocol.jobs import JobSpec
from tests.supervisor.core.scheduling.rig import NOON


def downtime(rig, seconds):
    rig.restart(after=seconds)


def suspend(rig, seconds):
    rig.step(seconds)


def pause(rig, seconds, **scope):
    rig.client.pause(**scope)
    rig.advance(seconds)
    rig.client.resume(**scope)
    rig.work()


def job_pause(rig, seconds):
    pause(rig, seconds, job="job")


def queue_pause(rig, seconds):
    pause(rig, seconds, queue="default")


GAPS = {downtime: "was down", suspend: "slept", pause: "paused", job_pause: "paused", queue_pause: "paused"}
MINUTELY = [every(60), cron("* * * * *", "UTC")]


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize("rule", MINUTELY, ids=str)
@pytest.mark.parametrize(
    ("missed", "ran", "skipped"),
    [("latest", [180], [(60, 120, 2)]), ("skip", [], [(60, 180, 3)]), ("all", [60, 120, 180], [])],
)
def test_each_missed_slot_runs_or_has_its_reason(rig, gap, rule, missed, ran, skipped):
    rig.boot(JobSpec("job", rule, missed=missed))
    gap(rig, 200)
    rig.advance(40)
    assert rig.slots() == [*ran, 240]
    assert [entry[:3] for entry in rig.skipped()] == skipped
    assert all(GAPS[gap] in reason and missed in reason for *_, reason in rig.skipped())


@pytest.mark.parametrize(("gap", "ran"), [(downtime, []), (pause, []), (suspend, [60])])
def test_a_few_seconds_of_lateness_are_forgiven_only_to_a_running_schedule(rig, gap, ran):
    rig.boot(JobSpec("job", every(60), missed="skip"))
    gap(rig, 63)
    assert rig.slots() == ran


def test_catching_up_is_bounded_and_goes_in_order_one_at_a_time(rig):
    rig.slow = {"job"}
    rig.boot(JobSpec("job", every(1), missed="all"))
    rig.restart(after=5000)
    assert rig.slots() == [4001]
    rig.slow = set()
    rig.finish()
    assert rig.slots() == list(range(4001, 5001))
    assert [entry[:3] for entry in rig.skipped()] == [(1, 4000, 4000)]


def test_a_pause_survives_a_restart(rig):
    rig.boot(JobSpec("job", every(60)))
    rig.client.pause("job")
    rig.advance(70)
    rig.restart(after=60)
    rig.advance(60)
    assert (rig.slots(), rig.client.jobs()[0].state) == ([], "paused")
    rig.client.resume("job")
    rig.work()
    assert rig.slots() == [180]


def test_lifting_one_pause_leaves_the_other(rig):
    rig.boot(JobSpec("job", every(60)))
    rig.client.pause("job")
    pause(rig, 70)
    assert rig.slots() == []


@pytest.mark.parametrize(("missed", "ran"), [("latest", [-HOUR]), ("skip", [])])
def test_a_single_slot_in_the_past_follows_the_policy_once(rig, missed, ran):
    rig.boot(JobSpec("job", once(datetime.fromtimestamp(NOON - HOUR, UTC)), missed=missed))
    rig.restart(after=60)
    assert rig.slots() == ran
    assert ["had passed" in entry[3] for entry in rig.skipped()] == ([] if ran else [True])
    assert rig.client.jobs()[0].state == "idle"


@pytest.mark.parametrize("restarting", [False, True])
@pytest.mark.parametrize("rule", [every("1h"), cron("0 * * * *", "UTC"), daily("12:30", "UTC")], ids=str)
def test_no_schedule_falls_silent_when_a_leap_is_corrected(rig, rule, restarting):
    rig.boot(JobSpec("job", rule))
    rig.step(3650 * DAY)
    rig.restart(after=-3650 * DAY) if restarting else rig.step(-3650 * DAY)
    rig.advance("1h")
    assert 0 < rig.slots()[1] <= HOUR


def test_a_schedule_that_was_paused_through_a_leap_misses_only_real_slots(rig):
    rig.boot(JobSpec("job", every(60)))
    rig.client.pause()
    rig.step(3650 * DAY)
    rig.step(-3650 * DAY)
    pause(rig, 130)
    assert (rig.slots(), [entry[:3] for entry in rig.skipped()]) == ([120], [(60, 60, 1)])


@pytest.mark.parametrize(
    ("rule", "clock_step", "ran"),
    [
        (daily("13:00", "UTC"), 12 * HOUR, [HOUR]),
        (cron("0 * * * *", "UTC"), 300, [HOUR]),
        (cron("0 * * * *", "UTC"), 2 * HOUR, [HOUR, 0, HOUR]),
    ],
    ids=str,
)
def test_a_step_back_repeats_slots_only_to_avoid_a_silence(rig, rule, clock_step, ran):
    rig.boot(JobSpec("job", rule))
    rig.advance(HOUR + 10)
    rig.step(-clock_step)
    rig.advance(clock_step + 60)
    assert rig.slots() == ran


def test_a_second_step_back_repeats_nothing_that_the_first_brought(rig):
    rig.boot(JobSpec("job", cron("*/10 * * * * *", "UTC")))
    for _ in range(2):
        rig.step(-25)
        rig.advance(25)
    assert rig.slots() == [-20, -10, 0]


@pytest.mark.parametrize("seed", range(24))
def test_every_slot_is_in_the_history_exactly_once(rig, seed):
    random = Random(seed)
    policy = {
        "missed": ["latest", "skip", "all"][seed % 3],
        "overlap": random.choice(["skip", "queue", "allow"]),
    }
    rig.boot(JobSpec("job", MINUTELY[seed % 2], **policy))
    for _ in range(40):
        rig.slow = random.choice([set(), {"job"}])
        random.choice([*GAPS, type(rig).advance])(rig, random.randrange(1, 300))
        if random.random() < 0.5:
            rig.finish()
    slots = []
    for run in rig.client.runs():
        covered = range(
            int(run.scheduled_for.timestamp()), int((run.last_slot or run.scheduled_for).timestamp()) + 1, 60
        )
        assert run.state != "skipped" or run.slots == len(covered)
        slots += covered
    assert sorted(slots) == list(range(int(NOON) + 60, int(rig.now) + 1, 60))
