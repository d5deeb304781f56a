import subprocess
import sys
from datetime import UTC, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sched_protocol.schedules import (
    Cron,
    Daily,
    Every,
    Once,
    Schedule,
    cron,
    daily,
    every,
    once,
    parse_datetime,
    parse_schedule,
)
from sched_protocol.schedules.rules import Span
from sched_protocol.schedules.zones import clock_changes, zone

NOW = 1_800_000_000.0
BERLIN = ZoneInfo("Europe/Berlin")
NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)
SCHEDULES = [every("30s"), daily("02:30", "Europe/Berlin"), cron("0 2 * * *"), once(NEW_YEAR)]


def test_slot_n_of_a_day_of_minutes_is_the_anchor_plus_n_intervals():
    slot = NOW
    for n in range(1, 1441):
        slot = every(60).next_slot(slot + 0.7, NOW)
        assert slot == NOW + 60 * n


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(0, 4e9), st.floats(0.001, 1e6), st.integers(0, 8))
def test_a_span_lists_the_same_slots_as_stepping(anchor, interval, keep):
    schedule = every(interval, run_at_start=True)
    slots = [schedule.first_slot(anchor)]
    for _ in range(5):
        slots.append(schedule.next_slot(slots[-1], anchor))
    assert slots == pytest.approx([anchor + n * interval for n in range(6)], rel=0, abs=1e-5)
    assert schedule.span(anchor, slots[-1], anchor, keep) == Span(6, slots[max(0, 6 - keep) :], True)
    assert schedule.next_slot(slots[3] - 3e-7, anchor) == slots[3]


def test_ten_years_of_milliseconds_are_counted_without_drift():
    until = NOW + 315_360_000
    assert every("1ms").span(NOW, until, NOW, 1) == Span(315_360_000_001, [until], True)


def test_an_interval_keeps_its_pace_when_the_clock_is_set_back():
    assert every(60).next_slot(NOW - 43_200 + 1, NOW) == NOW - 43_200 + 60


def test_a_new_schedule_never_looks_back_unless_it_fires_once():
    assert every(30).first_slot(NOW) == NOW + 30
    assert every(30, run_at_start=True).first_slot(NOW) == NOW
    assert cron("* * * * *", "UTC").first_slot(NOW) == NOW + 60
    assert Once(NOW - 5).first_slot(NOW) == NOW - 5


def test_an_interval_is_real_time_across_a_clock_change():
    after = every("1d").next_after(datetime(2025, 3, 29, 12, tzinfo=BERLIN))
    assert after.isoformat() == "2025-03-30T13:00:00+02:00"


def test_once_has_one_slot():
    schedule = once(NEW_YEAR)
    assert schedule.next_after(NEW_YEAR - timedelta(seconds=1)) == NEW_YEAR
    assert schedule.next_after(NEW_YEAR) is None
    assert schedule.next_slot(schedule.at, 0) is None
    assert schedule.span(schedule.at, schedule.at + 99, 0, 5) == Span(1, [schedule.at], True)


def test_daily_runs_on_the_day_that_skips_its_time():
    after = daily("2:30:05", BERLIN).next_after(datetime(2025, 3, 30, tzinfo=UTC))
    assert after.isoformat() == "2025-03-30T03:00:00+02:00"


@pytest.mark.parametrize("schedule", SCHEDULES, ids=str)
def test_a_naive_datetime_is_never_taken_for_utc(schedule):
    with pytest.raises(ValueError, match="naive"):
        schedule.next_after(datetime(2025, 1, 1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: every(0), "interval"),
        (lambda: every(-1), "interval"),
        (lambda: every(0.0005), "interval must be at least 1ms"),
        (lambda: daily("24:00"), "daily time"),
        (lambda: daily("2:30pm"), "daily time"),
        (lambda: daily(time(2, 30, tzinfo=BERLIN)), "any zone in tz"),
        (lambda: once(datetime(2030, 1, 1)), "at is a naive"),
        (lambda: once("tomorrow"), "at must be a datetime"),
        (lambda: cron("@daily", timezone(timedelta(hours=2))), "tz must be"),
    ],
)
def test_a_bad_schedule_raises_where_it_is_written(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("name", ["Mars/Olympus", "", "Europe", "../UTC", "zone.tab", "a\0b", "x" * 5000])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(ValueError, match="tz: unknown time zone"):
        daily("02:30", name)


def test_spellings_of_one_schedule_are_equal():
    assert daily("2:30", " europe/berlin") == daily(time(2, 30), BERLIN) == daily("02:30", "Europe/Berlin")
    assert cron(" 0\t2 * * *\r\n", UTC) == cron("0 2 * * *", "UTC")


def test_no_zone_means_the_local_zone_at_evaluation(monkeypatch):
    schedule = daily("09:00")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert schedule.next_after(NEW_YEAR).isoformat() == "2030-01-02T09:00:00+09:00"
    monkeypatch.setenv("TZ", "Europe/Berlin")
    assert schedule.next_after(NEW_YEAR).isoformat() == "2030-01-01T09:00:00+01:00"
    monkeypatch.setenv("TZ", "Nowhere/Land")
    with pytest.raises(ValueError, match=r"local time zone.*Nowhere/Land"):
        schedule.validate()


def test_clock_changes_are_found_to_the_second():
    year = [datetime(number, 1, 1, tzinfo=UTC).timestamp() for number in (2025, 2026)]
    spring, autumn = clock_changes(zone("Europe/Berlin"), *year)
    assert spring == (datetime(2025, 3, 30, 1, tzinfo=UTC).timestamp(), 3600, 7200)
    assert str(spring) == "clocks go forward 1h on 2025-03-30, from 02:00 to 03:00"
    assert str(autumn) == "clocks go back 1h on 2025-10-26, from 03:00 to 02:00"
    assert list(clock_changes(BERLIN, spring.at, autumn.at)) == [autumn]


@pytest.mark.parametrize("schedule", SCHEDULES, ids=str)
def test_a_schedule_survives_storage_and_printing(schedule):
    assert {msgspec.msgpack.decode(msgspec.msgpack.encode(schedule), type=Schedule)} == {schedule}
    assert parse_schedule(str(schedule)) == schedule


@pytest.mark.parametrize(
    "bad", [Cron("0 0 30 2 *"), Cron("@daily", "Mars"), Daily("x"), Every(0), Every(float("nan")), Once(1e99)]
)
def test_a_bad_stored_row_decodes_and_prints_and_fails_only_validation(bad):
    schedule = msgspec.msgpack.decode(msgspec.msgpack.encode(bad), type=Schedule)
    assert str(schedule)
    with pytest.raises(ValueError, match=r"^(cron expression|tz|interval|at)\b"):
        schedule.validate()


def test_schedules_print_short_and_describe_themselves():
    assert [(str(schedule), schedule.describe()) for schedule in SCHEDULES] == [
        ("every 30s", "Every 30s"),
        ("daily 02:30 Europe/Berlin", "At 02:30 (Europe/Berlin)"),
        ("cron 0 2 * * *", "At 02:00"),
        ("once 2030-01-01T00:00:00+00:00", "Once, at 2030-01-01T00:00:00+00:00"),
    ]


@pytest.mark.parametrize(
    ("text", "tz", "expected"),
    [
        ("30s", None, every(30)),
        ("90", None, every(90)),
        (" Every 1h 30m ", None, every(5400)),
        ("02:30", "Asia/Tokyo", daily("02:30", "Asia/Tokyo")),
        ("@daily", "UTC", cron("@daily", "UTC")),
        ("0 2 * * mon", None, cron("0 2 * * mon")),
        ("0 2 1 jan mon Etc/GMT+5", None, cron("0 2 1 jan mon", "Etc/GMT+5")),
        ("2030-01-01T01:00+01:00", None, once(NEW_YEAR)),
        ("2030-01-01 09:00", "Asia/Tokyo", once(NEW_YEAR)),
    ],
)
def test_a_command_line_names_any_schedule(text, tz, expected):
    assert parse_schedule(text, tz) == expected


@pytest.mark.parametrize(
    ("text", "tz", "message"),
    [
        ("", None, "is not an interval"),
        ("soon", None, "is not an interval"),
        ("every", None, "interval must be"),
        ("25:00", None, "daily time"),
        ("0 2 * *", None, "found 4"),
        ("2030-01-01T09:00", None, "has no time zone"),
        ("2030-02-30T09:00Z", None, "not a datetime"),
        ("02:30 Asia/Tokyo", "UTC", "twice"),
    ],
)
def test_a_bad_command_line_names_the_cause(text, tz, message):
    with pytest.raises(ValueError, match=message):
        parse_schedule(text, tz)


def test_heavy_modules_load_on_use():
    script = """
import sys, msgpack, msgspec
before = set(sys.modules)
from sched_protocol import schedules, values
schedules.every("30s"), values.pack((1, 2), "it")
print(*set(sys.modules) - before)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "sched_protocol.values" in loaded
    assert not {*loaded} & {
        "croniter",
        "holidays",
        "tzlocal",
        "cron_descriptor",
        "zoneinfo",
        "decimal",
        "uuid",
        "pathlib",
    }


@pytest.mark.parametrize("read", [parse_datetime, parse_schedule])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2030-03-31T02:30 Europe/Berlin", "skips or repeats"),
        ("2030-10-27T02:30 Europe/Berlin", "skips or repeats"),
        ("2030-01-31T02:30+05:00 Europe/Berlin", "disagree"),
        ("2030-01-31T02:30", "has no time zone"),
        ("2030-02-30T02:30Z", "not a datetime"),
    ],
)
def test_flags_and_schedules_refuse_the_same_datetimes(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "text",
    ["2030-01-31 02:30 local", "2030-01-31t02:30z", "2030-10-27T02:30+01:00 Europe/Berlin", "2030-01-31 UTC"],
)
def test_flags_and_schedules_read_a_datetime_alike(text):
    assert parse_schedule(text).at == parse_datetime(text).timestamp()


def test_a_time_that_the_zone_of_tz_skips_is_refused():
    with pytest.raises(ValueError, match="skips or repeats"):
        parse_schedule("once 2030-03-31T02:30", "Europe/Berlin")
