"""Days off, starts and ends in a supervisor, whose clock starts at noon on Monday, 2 June 2025."""

import sys
from datetime import UTC, date, datetime

import holidays as package
import pytest

from sched_jobs import InvalidRequest, cron, daily, every, holidays, weekends
from sched_protocol.durations import DAY, HOUR, YEAR
from sched_protocol.jobs import JobSpec
from sched_protocol.requests import ListSlots
from sched_protocol.schedules.calendars import days
from sched_supervisor.core.clock import Now
from tests.supervisor.core.scheduling.rig import NOON

TUESDAY = date(2025, 6, 3)
WEEKDAYS = [daily("12:00", "UTC", skip=weekends()), every("1d", tz="UTC", skip=weekends())]
GERMAN = daily("12:00", "UTC", skip=[weekends(), holidays("DE")])
"""Monday, 9 June is a holiday."""


def at(seconds):
    return datetime.fromtimestamp(NOON + seconds, UTC)


def days_of(rig):
    return [slot / DAY for slot in rig.slots()]


@pytest.fixture
def install(monkeypatch):
    """Replaces the holidays package by none, or by a version that has more days."""

    def replace(*more, missing=False):
        monkeypatch.undo()
        real = package.country_holidays
        if missing:
            monkeypatch.setitem(sys.modules, "holidays", None)
        monkeypatch.setattr(
            package, "country_holidays", lambda *a, **k: {**real(*a, **k), **dict.fromkeys(more, "New Day")}
        )
        days._look_up.cache_clear()

    yield replace
    days._look_up.cache_clear()


@pytest.mark.parametrize("rule", WEEKDAYS, ids=str)
def test_a_day_off_has_no_run_and_no_entry(rig, rule):
    rig.boot(JobSpec("job", rule))
    rig.advance("5d")
    rig.restart(after="1d")
    rig.advance("2d")

    assert (days_of(rig), rig.skipped()) == ([1, 2, 3, 4, 7, 8], [])


@pytest.mark.parametrize("rule", WEEKDAYS, ids=str)
@pytest.mark.parametrize(
    ("missed", "ran", "skipped"),
    [("latest", [11], [8]), ("skip", [], [9]), ("all", [1, 2, 3, 4, 7, 8, 9, 10, 11], [])],
)
def test_only_open_days_are_missed(rig, rule, missed, ran, skipped):
    rig.boot(JobSpec("job", rule, missed=missed))
    rig.restart(after="13d")

    assert (days_of(rig), [count for _, _, count, _ in rig.skipped()]) == (ran, skipped)


@pytest.mark.parametrize(
    "rule", [every("1m", tz="UTC", skip=weekends()), cron("* * * * *", "UTC", skip=weekends())], ids=str
)
def test_the_timeline_has_no_coming_slot_on_a_day_off(rig, rule):
    rig.boot(JobSpec("job", rule))
    page = rig.client.request(ListSlots("job", 6, grid=(NOON - DAY / 2, DAY)))

    assert [f"{slot.at:%a}" for slot in page.slots] == ["Mon", "Tue", "Wed", "Thu", "Fri", "Mon"]


def test_long_outages_of_many_schedules_are_counted_over_several_turns(rig):
    rig.boot(JobSpec("job"))
    for name in range(25):
        rig.client.schedule("job", name, every("1s", tz="UTC", skip=weekends(), start=at(name / 100 + 0.5)))
    rig.engine.now = Now(NOON + 364 * DAY, rig.engine.now.monotonic)
    assert 0 < len(rig.engine.take()) < 25
    rig.work()

    assert [count for _, _, count, _ in rig.skipped()] == [260 * DAY - 1] * 25


def test_an_interval_runs_from_its_start_to_its_end_and_boots_after_that(rig):
    rig.boot(JobSpec("job", every("1h", start=at(1000), end=at(1000 + 2 * HOUR))))
    rig.advance("1d")
    rig.restart(after="1d")

    assert (rig.slots(), rig.skipped()) == ([1000, 1000 + HOUR, 1000 + 2 * HOUR], [])
    assert (rig.client.why("job").job.state, [each.kind for each in rig.client.health()]) == (
        "idle",
        ["outage"],
    )


def test_a_start_at_the_very_time_of_storing_is_a_slot(rig):
    rig.boot(JobSpec("job", every("1h", start=at(0))))
    assert rig.slots() == [0]


def test_a_start_of_the_supervisor_adds_a_run_only_on_an_open_day(rig):
    rig.boot(JobSpec("job", every("10d", run_at_start=True, tz="UTC", skip=TUESDAY)))
    rig.restart(after="1d")
    rig.restart(after="1d")

    assert (days_of(rig), rig.skipped()) == ([0, 2], [])


def test_after_finish_begins_at_the_start_and_waits_for_an_open_day(rig):
    rig.slow.add("job")
    rule = every("10h", after_finish=True, tz="UTC", skip=TUESDAY, start=at(HOUR), end=at(2 * DAY))
    rig.boot(JobSpec("job", rule))
    rig.advance("3h")
    rig.finish()
    rig.advance("2d")
    rig.finish()
    rig.advance("2d")

    assert rig.slots() == [HOUR, 43 * HOUR]


def test_an_edit_of_the_calendar_keeps_the_anchor(rig):
    rig.boot(JobSpec("job", every("1d")))
    rig.advance("5h")
    rig.reload(JobSpec("job", every("1d", tz="UTC", skip=TUESDAY)))
    rig.advance("2d")
    rig.reload(JobSpec("job", every("1d", tz="UTC", skip=weekends("THU"))))
    rig.reload(JobSpec("job", every("1d")))
    rig.advance("1d")

    assert (days_of(rig), rig.skipped()) == ([2, 3], [])


@pytest.mark.parametrize(("skip", "ran", "reasons"), [(TUESDAY, [], ["left_out"]), (weekends(), [1], [])])
def test_an_overdue_slot_is_judged_by_the_edited_calendar(rig, skip, ran, reasons):
    rig.boot(JobSpec("job", daily("12:00", "UTC")))
    rig.restart(JobSpec("job", daily("12:00", "UTC", skip=skip)), after="25h")

    assert (days_of(rig), [run.reason for run in rig.client.runs(state="skipped")]) == (ran, reasons)


def test_a_later_end_revives_a_schedule_without_looking_back(rig):
    rig.boot(JobSpec("job", daily("12:00", "UTC", end=at(DAY))))
    rig.advance("3d1h")
    rig.reload(JobSpec("job", daily("12:00", "UTC", end=at(4 * DAY))))
    rig.advance("3d")

    assert (days_of(rig), rig.skipped()) == ([1, 4], [])


def test_a_shifted_slot_keeps_its_day_when_the_schedule_gains_a_zone(rig, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    options = {"skip": weekends(), "shift": "previous"}
    rig.boot(JobSpec("job", cron("0 12 * * SAT", **options)))
    rig.reload(JobSpec("job", cron("0 12 * * SAT", "Europe/Berlin", **options)))
    rig.advance("6d")

    assert rig.slots() == [4 * DAY - 2 * HOUR]


@pytest.mark.parametrize(
    "rule",
    [every("1h", end=at(DAY)), every("1h", start=at(0), end=at(DAY)), cron("0 * * * *", "UTC", end=at(DAY))],
    ids=str,
)
def test_a_clock_that_leaps_past_the_end_and_is_corrected_silences_nothing(rig, rule):
    rig.boot(JobSpec("job", rule, missed="skip"))
    rig.advance("1m")
    rig.step(4 * YEAR)
    rig.step(-4 * YEAR)
    rig.started.clear()
    rig.advance("2h")

    assert rig.slots() == [HOUR, 2 * HOUR]


def test_an_interval_that_is_set_back_out_of_a_day_off_fires_again(rig):
    rig.boot(JobSpec("job", every("1h", tz="UTC", skip=TUESDAY)))
    rig.advance("13h")
    rig.started.clear()
    rig.step(-2.5 * HOUR)
    rig.advance("5h")

    assert rig.slots() == [11.5 * HOUR]


def test_a_small_step_back_repeats_no_slot(rig):
    rig.boot(JobSpec("job", daily("13:00", "UTC", skip=weekends(), end=at(HOUR))))
    rig.advance("61m")
    rig.step(-HOUR)
    rig.advance("2h")

    assert rig.slots() == [HOUR]


def test_a_new_version_of_the_package_keeps_a_named_slot_from_firing(rig, install):
    rig.boot(JobSpec("job", GERMAN))
    rig.client.schedule("job", "stored", GERMAN)
    install(TUESDAY)
    rig.restart()
    rig.advance("2d")

    assert days_of(rig) == [2, 2]
    [entry] = rig.client.runs(state="skipped")
    assert (entry.schedule, entry.reason, "New Day" in entry.error) == ("stored", "left_out", True)


@pytest.mark.parametrize("is_new", [False, True])
def test_without_the_package_a_schedule_neither_fires_nor_is_lost(rig, install, is_new):
    rig.boot(JobSpec("job", None if is_new else GERMAN, missed="all"))
    install(missing=True)
    rig.restart(JobSpec("job", GERMAN, missed="all"))
    rig.advance("8d")
    assert (rig.slots(), rig.skipped()) == ([], [])
    [problem] = rig.client.health()
    assert "pip install holidays" in problem.text
    assert problem.text in rig.client.why("job").holds

    install()
    rig.restart()
    assert (days_of(rig), rig.client.health()) == ([1, 2, 3, 4, 8], [])


@pytest.mark.parametrize(
    "rule", [GERMAN, every("1d", run_at_start=True, tz="UTC", skip=holidays("DE"))], ids=str
)
def test_slots_that_pass_without_the_package_say_so_and_later_ones_do_not(rig, install, rule):
    rig.boot(JobSpec("job", rule, missed="skip"))
    install(missing=True)
    rig.restart(after="1h")
    rig.advance("2d")
    rig.client.resume("job")
    install()
    rig.restart(after="1h")
    [entry] = rig.client.runs(state="skipped")
    assert entry.reason == "missed_without_holidays"
    assert entry.error == 'missed while the supervisor could not look up the holidays (missed="skip")'

    rig.restart(after="1d")
    assert rig.client.runs(state="skipped")[0].reason == "missed_while_down"


def test_without_the_package_a_new_schedule_is_refused(rig, install):
    rig.boot(JobSpec("job"))
    install(missing=True)
    with pytest.raises(InvalidRequest, match="pip install holidays"):
        rig.client.schedule("job", "stored", GERMAN)


def test_a_schedule_whose_h_falls_on_a_day_off_is_refused(rig):
    rig.boot(JobSpec("job"))
    with pytest.raises(InvalidRequest, match="has no slot"):
        rig.client.schedule("job", "stored", cron("0 9 * * H(2-3)", skip=weekends("TUE", "WED")))
