"""Schedules check in with Sentry's monitors."""

import re
from datetime import UTC, datetime

import pytest

from sched_jobs import Retry, RetryAfter, context, cron, daily, every, job, once, weekends
from sched_jobs.sentry.monitors import monitor_for
from sched_protocol.jobs import JobSpec, RetryPolicy
from sched_protocol.schedules import AtStart, Cron
from sched_supervisor.testing import Sched


@pytest.fixture
def sched():
    with Sched(start=datetime(2030, 1, 1, tzinfo=UTC), raise_errors=False) as sched:
        yield sched


def scheduled(sched, rule, function=lambda: None, **options):
    made = job(rule, name="shop.report", **options)(function)
    sched.only(made)
    return made


def test_a_run_opens_and_closes_one_check_in_that_describes_its_schedule(sched, sentry):
    inbox = sentry()
    report = scheduled(sched, daily("08:00", tz="Europe/Berlin"), timeout="10m")
    report.enqueue()
    sched.advance("2d")

    ids = [check_in["check_in_id"] for check_in in inbox.check_ins]
    assert inbox.statuses == ["in_progress", "ok"] * 2
    assert ids[0] == ids[1] != ids[2] == ids[3]
    for check_in in inbox.check_ins:
        assert check_in["monitor_slug"] == "shop-report"
        assert check_in["monitor_config"] == {
            "schedule": {"type": "crontab", "value": "0 8 * * *"},
            "timezone": "Europe/Berlin",
            "checkin_margin": 2,
            "max_runtime": 13,
        }


def test_a_schedule_without_a_zone_names_the_supervisors(sched, sentry, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    inbox = sentry()
    scheduled(sched, daily("08:00"))
    sched.advance("1d")

    assert inbox.check_ins[0]["monitor_config"]["timezone"] == "Asia/Tokyo"


@pytest.mark.parametrize(("failures", "status"), [(2, "ok"), (3, "error")])
def test_only_the_last_attempt_closes_the_check_in(sched, sentry, failures, status):
    def report():
        if context().attempt <= 10:
            raise RetryAfter(1)
        assert context().attempt > 10 + failures

    inbox = sentry()
    scheduled(sched, every("1h"), report, retry=Retry(attempts=3))
    sched.advance("90m")

    assert inbox.statuses == ["in_progress", status]
    assert len({check_in["check_in_id"] for check_in in inbox.check_ins}) == 1
    assert len(inbox.events) == failures


@pytest.mark.parametrize("missed", ["all", "latest"])
def test_slots_that_were_missed_stay_missed_and_a_catch_up_checks_in_once(sched, sentry, missed):
    inbox = sentry()
    scheduled(sched, every("1h"), missed=missed)
    sched.client.pause()
    sched.advance("330m")
    assert inbox.statuses == []
    sched.client.resume()
    sched.drain()

    assert len(sched.runs(state="succeeded")) == (5 if missed == "all" else 1)
    assert inbox.statuses == ["in_progress", "ok"]


@pytest.mark.parametrize("rule", [every("10s"), cron("*/10 * * * * *", tz="UTC")], ids=str)
def test_a_schedule_of_seconds_sends_one_heartbeat_a_minute(sched, sentry, rule):
    inbox = sentry()
    scheduled(sched, rule)
    sched.advance(175)

    assert (len(sched.runs()), inbox.statuses) == (17, ["ok"] * 3)


def test_stored_schedules_check_in_only_if_they_are_chosen(sched, sentry):
    report = scheduled(sched, every("1h"))
    for tenant in range(20):
        report.schedule(f"tenant-{tenant}", cron("30 * * * *", tz="UTC"))
    inbox = sentry(monitors=False)
    sched.advance("1h")
    assert inbox.check_ins == []

    sentry()
    sched.advance("1h")
    assert {check_in["monitor_slug"] for check_in in inbox.check_ins} == {"shop-report"}

    sentry(monitors=lambda job, schedule: schedule == "tenant-7" and {"checkin_margin": 15})
    sched.advance("1h")
    assert [check_in["monitor_slug"] for check_in in inbox.check_ins[2:]] == ["shop-report-tenant-7"] * 2
    assert inbox.check_ins[-1]["monitor_config"] == {
        "schedule": {"type": "crontab", "value": "30 * * * *"},
        "timezone": "UTC",
        "checkin_margin": 15,
    }


def test_a_mistake_in_the_choice_is_reported_beside_the_jobs_own_error(sched, sentry):
    inbox = sentry(monitors=lambda job, schedule: {}[job])
    scheduled(sched, every("1h"), lambda: 1 / 0)
    sched.advance("1h")

    assert inbox.errors == [("KeyError", "1"), ("ZeroDivisionError", "1")]


@pytest.mark.parametrize(
    ("expr", "value"),
    [
        ("@weekly", "0 0 * * 0"),
        ("30 */5 8-17 * * *", "*/5 8-17 * * *"),
        ("0 9 l january,JUL *", "0 9 L 1,7 *"),
        ("0 9 * * sat-sun", "0 9 * * 6-7"),
        ("0 9 * * Lfri,monday#2", "0 9 * * 5L,1#2"),
        ("0 5/20 9 ? * FRIL", "5/20 9 * * 5L"),
        ("0 9 LW * ?", "0 9 LW * *"),
    ],
)
def test_a_cron_expression_is_written_in_the_five_fields_that_sentry_reads(expr, value):
    monitor = monitor_for(JobSpec("report"), "", cron(expr, tz="UTC"))

    assert (monitor.config["schedule"], monitor.is_heartbeat) == ({"type": "crontab", "value": value}, False)


@pytest.mark.parametrize("day", ["15W", "L-3"])
def test_a_day_that_sentry_cannot_be_told_has_no_monitor(day):
    with pytest.raises(ValueError, match=f"no day such as {day}"):
        monitor_for(JobSpec("report"), "", cron(f"0 9 {day} * ?", tz="UTC"))


@pytest.mark.parametrize(
    ("interval", "value", "unit"),
    [("90s", 2, "minute"), ("90m", 90, "minute"), ("36h", 36, "hour"), ("7d", 7, "day")],
)
def test_an_interval_is_rounded_up_to_whole_units(interval, value, unit):
    schedule = monitor_for(JobSpec("report"), "", every(interval)).config["schedule"]

    assert (schedule, type(schedule["value"])) == ({"type": "interval", "value": value, "unit": unit}, int)


def test_the_limits_allow_for_every_attempt_and_for_an_interval_that_counts_from_the_finish():
    spec = JobSpec("report", timeout=599, retry=RetryPolicy(attempts=3, backoff=30))
    config = monitor_for(spec, "", every("5m", after_finish=True)).config

    assert (config["max_runtime"], config["checkin_margin"]) == (34, 36)
    assert monitor_for(JobSpec("report", timeout=1e9), "", every("1h")).config["max_runtime"] == 40_320


def test_rules_that_do_not_recur_or_have_no_zone_get_no_monitor():
    for rule in once(datetime(2030, 1, 1, tzinfo=UTC)), AtStart():
        assert monitor_for(JobSpec("report"), "", rule) is None
    with pytest.raises(ValueError, match="Set TZ"):
        monitor_for(JobSpec("report"), "", Cron("0 8 * * *"))


def test_slugs_are_ones_that_sentry_keeps_as_they_are_and_tell_names_apart():
    names = ["a.b", "A.b", "a b", "7", "報告", "日報", "x" * 60 + ".a", "y" + "x" * 60 + ".a", "_a"]
    slugs = {monitor_for(JobSpec(name), "", every("1h")).slug for name in names}

    assert len(slugs) == len(names)
    assert all(re.fullmatch(r"(?!\d+$)[a-z0-9][a-z0-9_-]{1,49}", slug) for slug in slugs)


def waits(inbox):
    """In minutes, how long each closing check-in tells Sentry to wait."""
    schedules = [each["monitor_config"]["schedule"] for each in inbox.check_ins if each["status"] == "ok"]
    lengths = {"minute": 1, "hour": 60, "day": 1440, "year": 525_600}
    return [schedule["value"] * lengths[schedule["unit"]] for schedule in schedules]


def test_sentry_is_told_to_wait_over_the_days_off_and_after_the_end(sched, sentry):
    inbox = sentry()
    scheduled(sched, daily("08:00", "UTC", skip=weekends(), end=datetime(2030, 1, 8, tzinfo=UTC)))
    sched.advance("10d")

    assert [wait / 1440 for wait in waits(inbox)] == [1, 1, 1, 3, 36_500]


def test_the_last_heartbeat_before_a_day_off_waits_for_the_next_open_day(sched, sentry):
    inbox = sentry()
    start = datetime(2030, 1, 4, 23, 58, tzinfo=UTC)
    scheduled(sched, every("20s", tz="UTC", skip=weekends(), start=start))
    sched.advance("5d")

    assert waits(inbox) == [1, 2 * 1440 + 1]


def test_jitter_widens_the_margin(sched, sentry):
    inbox = sentry()
    scheduled(sched, daily("08:00", "UTC", jitter="10m30s"))
    sched.advance("1d")

    config = inbox.check_ins[0]["monitor_config"]
    assert (config["checkin_margin"], config["schedule"]["value"]) == (13, "0 8 * * *")


def test_an_interval_whose_shifted_slots_cannot_be_foreseen_gets_no_monitor():
    with pytest.raises(ValueError, match="Give it a start"):
        monitor_for(JobSpec("job"), "", every("5h", tz="UTC", skip=weekends(), shift="next"))
