from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from sched_protocol.schedules import cron, daily, every, weekends
from sched_protocol.schedules.cron_rule import pattern_of

NAMES = [f"shop.job{number}" for number in range(600)]


def choices(expr, part):
    rule = cron(expr)
    return Counter(part(pattern_of(rule.spread_by(name).expr)) for name in NAMES)


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (("reports.nightly",), "52 10/15 1 2 4 *"),
        (("reports.nightly", "tenant-7"), "54 9/15 5 25 1 *"),
        (("café",), "2 7/15 4 17 2 *"),
    ],
)
def test_the_values_that_a_name_chooses_never_change(names, chosen):
    assert cron("H H/15 H(0-7) H H *").spread_by(*names).expr == chosen


@pytest.mark.parametrize(
    ("expr", "part", "expected"),
    [
        ("H * * * *", lambda p: p.minutes, {(n,) for n in range(60)}),
        ("H/15 * * * *", lambda p: p.minutes, {tuple(range(n, 60, 15)) for n in range(15)}),
        ("h(10-29)/10 * * * *", lambda p: p.minutes, {(n, n + 10) for n in range(10, 20)}),
        ("0 H(0-1),H(12-13) * * *", lambda p: p.hours, {(0, 12), (0, 13), (1, 12), (1, 13)}),
        ("0 0 H * *", lambda p: p.days.of_month, {(n,) for n in range(1, 29)}),
        ("0 0 H/14 * *", lambda p: p.days.of_month, {(n, n + 14) for n in range(1, 15)}),
        ("0 0 1 H/6 *", lambda p: p.days.months, {(n, n + 6) for n in range(1, 7)}),
        ("0 0 * * H", lambda p: p.days.weekdays, {(n,) for n in range(7)}),
        ("0 0 ? * H(SAT-SUN)", lambda p: p.days.weekdays, {(0,), (6,)}),
        ("0 0 * * H/4", lambda p: p.days.weekdays, {(0, 4), (1, 5), (2, 6), (3,)}),
    ],
)
def test_names_spread_over_all_of_the_range_and_no_further(expr, part, expected):
    chosen = choices(expr, part)
    assert set(chosen) == expected
    assert max(chosen.values()) < 2.5 * len(NAMES) / len(expected)


def test_each_field_is_chosen_on_its_own():
    assert len(choices("H H H * * *", lambda p: (p.seconds, p.minutes))) > 500


@pytest.mark.parametrize("rule", [cron("0 0 * March THU"), cron("@hourly"), daily("02:30"), every("1h")])
def test_a_schedule_without_h_stays_as_it_is(rule):
    assert rule.spread_by("reports.nightly") == rule


def test_a_calendar_applies_to_the_chosen_times():
    monday = datetime(2027, 1, 4, tzinfo=UTC)
    plain = cron("H H * * *", tz="UTC").spread_by("reports.nightly")
    on_weekdays = cron("H H * * *", tz="UTC", skip=[weekends()]).spread_by("reports.nightly")
    assert on_weekdays.next_after(monday - timedelta(days=2)) == plain.next_after(monday)


def test_until_a_name_has_chosen_the_description_says_that_the_times_are_an_example():
    rule = cron("H H * * *")
    assert rule.describe().endswith("for example: a job's name chooses each H")
    minute, hour = map(int, rule.spread_by("reports.nightly").expr.split()[:2])
    assert rule.spread_by("reports.nightly").describe() == f"At {hour:02}:{minute:02}"


@pytest.mark.parametrize(
    ("expr", "cause"),
    [
        ("H/90 * * * *", "step of 1 to 60"),
        ("H/0 * * * *", "step of 1 to 60"),
        ("H(0-9)/15 * * * *", "step of 1 to 10"),
        ("0 H(22-2) * * *", "backwards"),
        ("0 H(0-24) * * *", "hour must be 0 to 23"),
        ("H(5) * * * *", "minute"),
        ("0 0 H(25-31) * *", "some months lack"),
        ("0 0 31 H *", "month that lacks that day"),
    ],
)
def test_an_h_that_some_name_would_break_is_refused_for_all(expr, cause):
    with pytest.raises(ValueError, match=cause):
        cron(expr)
