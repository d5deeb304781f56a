"""What users of other schedulers have reported."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec import msgpack

from sched_jobs import cron, daily, every
from sched_protocol.durations import DAY, HOUR
from sched_protocol.jobs import JobSpec
from sched_protocol.schedules import Cron, Every
from tests.supervisor.core.scheduling.rig import utc


def fired(rig, expr, zone, start, duration):
    """The local times at which the job ran."""
    tz = ZoneInfo(zone)
    rig.boot(JobSpec("job", cron(expr, tz)), at=datetime.fromisoformat(start).replace(tzinfo=tz).timestamp())
    rig.advance(duration)
    assert rig.skipped() == []
    return [datetime.fromtimestamp(task.scheduled_for, tz) for task in rig.started]


@pytest.mark.parametrize(
    ("expr", "zone", "start", "duration", "expected"),
    [
        ("0 2 * * *", "America/Los_Angeles", "2025-03-09", "23h", ["03:00 PDT"]),
        ("30 1 * * *", "America/New_York", "2025-11-02", "25h", ["01:30 EDT"]),
        ("0 * * * *", "America/New_York", "2025-11-02", "3h", ["01:00 EDT", "01:00 EST", "02:00 EST"]),
        ("0 */2 * * *", "Africa/Cairo", "2025-04-24 21:00", "6h", ["22:00 EET", "02:00 EEST", "04:00 EEST"]),
    ],
)
def test_a_change_of_the_clocks_doubles_and_drops_nothing(rig, expr, zone, start, duration, expected):
    assert [f"{slot:%H:%M %Z}" for slot in fired(rig, expr, zone, start, duration)] == expected


@pytest.mark.parametrize("fold", [0, 1])
@pytest.mark.parametrize("expr", ["* * * * *", "0 * * * *", "15 1 * * *", "45 1 * * *"])
def test_the_next_slot_from_inside_a_repeated_hour_is_strictly_later(expr, fold):
    now = datetime(2025, 11, 2, 1, 30, fold=fold, tzinfo=ZoneInfo("America/New_York"))
    assert cron(expr, "America/New_York").next_after(now).astimezone(UTC) > now.astimezone(UTC)


def test_a_restart_inside_a_repeated_hour_does_not_fire_again(rig):
    rig.boot(JobSpec("job", daily("01:30", "America/New_York")), at=utc("2025-11-02 05:00"))
    rig.advance("45m")
    rig.restart(after="30m")
    rig.advance("2h")
    assert rig.slots() == [1800]


def test_a_job_that_fell_due_during_a_suspend_runs_on_waking(rig):
    rig.boot(JobSpec("job", daily("15:00", "UTC")))
    rig.step(8 * HOUR)
    assert rig.slots() == [3 * HOUR]


@pytest.mark.parametrize("rule", [every(1), cron("* * * * * *", "UTC")], ids=str)
def test_a_leap_of_ten_years_makes_one_run_and_one_entry(rig, rule):
    rig.boot(JobSpec("job", rule))
    rig.step(leap := 3650 * DAY)
    assert rig.slots() == [leap]
    assert [entry[:3] for entry in rig.skipped()] == [(1, leap - 1, leap - 1)]


def test_an_interval_keeps_its_pace_when_the_clock_is_set_back(rig):
    rig.boot(JobSpec("job", every(60)))
    rig.advance(90)
    rig.step(-12 * HOUR)
    rig.advance(90)
    assert rig.slots() == [60, 120 - 12 * HOUR, 180 - 12 * HOUR]


def test_an_interval_does_not_drift_in_a_day_of_late_wakings(rig):
    rig.boot(JobSpec("job", every(60)))
    while rig.now < rig.origin + DAY:
        rig.engine.move_to(rig.engine.next_event() + 0.37)
        rig.work()
    assert rig.slots() == [60 * n for n in range(1, 1441)]


@pytest.mark.parametrize(("weekday", "name"), [(4, "Thursday"), (0, "Sunday"), (7, "Sunday")])
def test_weekdays_are_numbered_as_in_cron(rig, weekday, name):
    assert [f"{slot:%A}" for slot in fired(rig, f"0 9 * * {weekday}", "UTC", "2025-06-02", "7d")] == [name]


def test_the_two_day_fields_are_alternatives(rig):
    slots = fired(rig, "0 22 1-7 * sat", "UTC", "2025-06-01", "30d")
    assert [slot.day for slot in slots] == [1, 2, 3, 4, 5, 6, 7, 14, 21, 28]


def test_30_february_is_refused_with_what_to_do_instead():
    with pytest.raises(ValueError, match="without a schedule"):
        cron("0 0 30 2 *")


@pytest.mark.parametrize(
    "stored",
    [
        b"\xc1",
        *map(msgpack.encode, [Cron("61 * * * *"), Cron("* * * * *", "Mars/Base"), Every(0), Every(-1)]),
    ],
)
def test_a_bad_stored_schedule_affects_only_itself(rig, stored):
    rig.boot(JobSpec("job"))
    for name in "bad", "good":
        rig.client.schedule("job", name, every(60))
    rig.store.database.write("UPDATE schedules SET rule = ? WHERE name = 'bad'", stored)
    rig.store.commit()
    rig.restart(after=-5)
    rig.advance(130)
    assert len(rig.started) == 2
    assert [entry[3].startswith("the schedule has stopped") for entry in rig.skipped()] == [True]
    assert [problem.kind for problem in rig.client.health()] == ["schedule"]
    rig.client.schedule("job", "bad", every(60))
    assert rig.client.health() == []


def test_a_minutely_job_goes_on_after_a_night_of_downtime(rig):
    rig.boot(JobSpec("job", cron("* * * * *", "UTC")))
    rig.restart(after=10 * HOUR + 30)
    rig.advance(90)
    assert rig.slots() == [10 * HOUR, 10 * HOUR + 60, 10 * HOUR + 120]


def test_an_edited_schedule_does_not_catch_up_after_a_restart(rig):
    rig.boot(JobSpec("job", daily("13:00", "UTC")))
    rig.restart(JobSpec("job", daily("14:00", "UTC")), after="3h")
    rig.advance("1d")
    assert rig.slots() == [26 * HOUR]
    assert rig.skipped() == [(HOUR, HOUR, 1, "the schedule was edited before it could fire")]


@pytest.mark.parametrize("rule", [daily("22:00", "UTC"), every("10h")], ids=str)
def test_a_restart_soon_after_a_run_does_not_repeat_it(rig, rule):
    rig.boot(JobSpec("job", rule))
    rig.advance("10h")
    rig.restart(after="30m")
    rig.advance("1h")
    assert rig.slots() == [10 * HOUR]


def test_schedules_that_share_a_slot_do_not_overlap_one_another(rig):
    rig.slow = {"job"}
    rig.boot(JobSpec("job"))
    for tenant in range(300):
        rig.client.schedule("job", tenant, daily("13:00", "UTC"), args=(tenant,))
    rig.advance("1h")
    assert (len({task.call for task in rig.started}), rig.skipped()) == (300, [])


def test_a_hung_job_fails_the_health_check_and_why_names_its_run(rig):
    rig.boot(JobSpec("job", every(60)))
    rig.advance(60)
    rig.slow = {"job"}
    rig.advance(180)
    assert rig.client.health() == []
    rig.advance(60)
    assert [(problem.kind, problem.subject) for problem in rig.client.health()] == [("hung", "job")]
    assert "`sched cancel 2`" in rig.client.why("job").holds[0]
    rig.finish()
    assert rig.client.health() == []
