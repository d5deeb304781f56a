"""Calendars as they are written, stored and described."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import holidays as package
import pytest
from msgspec import msgpack

from sched_jobs import cron, daily, every, holidays, weekends
from sched_protocol.durations import DAY, YEAR
from sched_protocol.schedules import Calendar, Every, Schedule, UnknownHolidays
from sched_protocol.schedules.calendars.days import DaysOff, Holidays

FRIDAY = datetime(2027, 1, 8, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)
ALL_WEEK = weekends("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")


def coming(rule, after, count=3):
    found = []
    while len(found) < count and (after := rule.next_after(after)):
        found.append(f"{after:%a %m-%d %H:%M}")
    return found


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (daily("08:00", "UTC", skip=weekends()), ["Mon 01-11 08:00", "Tue 01-12 08:00"]),
        (daily("08:00", "UTC", skip=weekends("fri", "Saturday")), ["Sun 01-10 08:00", "Mon 01-11 08:00"]),
        (daily("08:00", "UTC", skip=weekends(), shift="next"), ["Mon 01-11 08:00", "Tue 01-12 08:00"]),
        (daily("08:00", "UTC", skip={date(2027, 1, 9)}), ["Sun 01-10 08:00", "Mon 01-11 08:00"]),
        (cron("0 9 * * MON", "UTC", skip=holidays("us")), ["Mon 01-11 09:00", "Mon 01-25 09:00"]),
        (cron("@weekly", "UTC", skip=weekends(), shift="previous"), ["Fri 01-15 00:00", "Fri 01-22 00:00"]),
        (every("4h", tz="Asia/Tokyo", skip=weekends()), ["Mon 01-11 01:00", "Mon 01-11 05:00"]),
        (
            every("1h", start=FRIDAY + HOUR / 2, end=FRIDAY + HOUR * 1.5),
            ["Fri 01-08 12:30", "Fri 01-08 13:30"],
        ),
        (daily("08:00", "UTC", jitter="1h"), ["Sat 01-09 08:00", "Sun 01-10 08:00"]),
    ],
    ids=str,
)
def test_the_coming_slots_follow_the_calendar_also_once_stored(rule, expected):
    assert coming(rule, FRIDAY, 2) == expected
    assert msgpack.decode(msgpack.encode(rule), type=Schedule) == rule


def test_holidays_take_the_packages_options():
    def skips(day, *place, **options):
        rule = daily("08:00", "UTC", skip=holidays(*place, **options))
        return rule.next_after(datetime(*day, tzinfo=UTC)).day != day[2]

    assert (skips((2027, 1, 6), "DE", "BY"), skips((2027, 1, 6), "DE")) == (True, False)
    assert (skips((2027, 7, 5), "US"), skips((2027, 7, 5), "US", observed=False)) == (True, False)
    assert (skips((2027, 3, 26), "NYSE"), skips((2027, 3, 26), "US")) == (True, False)
    assert (skips((2027, 12, 24), "AT", categories="bank"), skips((2027, 12, 24), "AT")) == (True, False)


def test_a_shifted_slot_has_its_usual_time_though_its_own_day_lacks_it():
    rule = cron("30 2 * * SUN", "Europe/Berlin", skip=weekends(), shift="next")
    assert coming(rule, datetime(2027, 3, 27, tzinfo=ZoneInfo("Europe/Berlin")), 1) == ["Mon 03-29 02:30"]


def test_options_that_ask_for_nothing_leave_the_rule_as_it_was_stored_before():
    assert every("1m", tz="UTC", skip=[], shift="next", jitter=0, start=None) == Every(60)


def test_the_order_of_the_days_off_is_no_edit():
    days = [weekends(), holidays("DE"), holidays("FR"), date(2027, 1, 4), date(2027, 1, 5)]
    assert daily("08:00", skip=days) == daily("08:00", skip=[days[::-1], days])


def test_an_end_that_has_passed_is_no_error():
    for rule in daily("08:00", end=datetime(2001, 1, 1, tzinfo=UTC)), every(1, end=FRIDAY - 10**5 * HOUR):
        assert rule.next_after(FRIDAY) is None


def test_a_rule_without_a_zone_may_have_its_only_slot_in_the_supervisors():
    rule = daily("20:00", start=FRIDAY - HOUR, end=FRIDAY)
    assert coming(rule.in_zone("Asia/Tokyo"), FRIDAY - 2 * HOUR) == ["Fri 01-08 20:00"]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: cron("0 9 * * SAT", skip=weekends()), "has no slot: cron 0 9 . . SAT, except weekends"),
        (lambda: cron("0 9 25 12 *", skip=holidays("DE")), "has no slot"),
        (lambda: daily("08:00", "UTC", start=FRIDAY, end=FRIDAY + HOUR), "has no slot"),
        (lambda: every("7d", skip=weekends("FRI"), tz="UTC", start=FRIDAY), "has no slot"),
        (
            lambda: every("1h", skip=ALL_WEEK),
            "has no slot",
        ),
        (
            lambda: every("1h", skip=ALL_WEEK, shift="next"),
            "has no slot",
        ),
        (lambda: every("2w", skip=weekends()), "whole weeks"),
        (lambda: every("1h", start=FRIDAY, end=FRIDAY - HOUR), "end is before start"),
        (lambda: every("1h", start=datetime(2027, 1, 1)), "start is a naive datetime"),
        (lambda: every("1h", end=date(2027, 1, 1)), "end must be a datetime"),
        (lambda: every("1h", jitter=-1), "jitter cannot be negative"),
        (lambda: every("1h", tz="Mars/Olympus", skip=weekends()), "unknown time zone"),
        (lambda: every("1h", after_finish=True, skip=weekends(), shift="next"), "after_finish"),
        (lambda: daily("08:00", shift="next"), "needs skip"),
        (lambda: daily("08:00", skip=weekends(), shift="nearest"), "'previous' or 'next'"),
        (lambda: daily("08:00", skip=weekends), "skip takes weekends"),
        (lambda: daily("08:00", skip="2027-12-24"), "skip takes weekends"),
        (lambda: daily("08:00", skip=[FRIDAY]), "whole days"),
        (lambda: daily("08:00", skip=package.Germany()), "cannot take a mapping"),
        (lambda: daily("08:00", skip=map(date.fromordinal, range(1, 1002))), "1,000 dates"),
        (lambda: weekends("Caturday"), "such as 'FRI'"),
        (lambda: holidays("XX"), "does not know XX holidays"),
        (lambda: holidays("DE", "QQ"), "does not know DE-QQ holidays"),
        (lambda: holidays("DE", categories="lunar"), "does not know"),
        (lambda: holidays("Germany"), "a code such as 'DE'"),
        (lambda: holidays(49), "takes text"),
    ],
)
def test_a_bad_calendar_raises_where_it_is_written(write, message):
    with pytest.raises(ValueError, match=message):
        write()


def test_a_weekday_that_h_chooses_is_checked_once_it_is_chosen():
    rule = cron("H 9 * * H", "UTC", skip=weekends())
    days = set()
    for number in range(40):
        try:
            days.add(f"{rule.spread_by(f'job{number}').next_after(FRIDAY):%a}")
        except ValueError as error:
            days.add(str(error).partition(":")[0])
    assert days == {"Mon", "Tue", "Wed", "Thu", "Fri", "the schedule has no slot"}


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match="no option 'jiter'"):
        daily("08:00", jiter=5)


def test_a_stored_place_names_nothing_else_in_the_package():
    with pytest.raises(UnknownHolidays):
        Calendar(Every(60), skip=DaysOff(holidays=(Holidays("utils"),))).validate()


@pytest.mark.parametrize("shift", [None, "next", "previous"])
def test_a_year_of_seconds_is_counted_by_the_day(shift, monkeypatch):
    rule = every("1s", tz="UTC", skip=weekends(), shift=shift)
    first = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
    steps, next_slot = [], Every.next_slot
    monkeypatch.setattr(Every, "next_slot", lambda *args: steps.append(1) or next_slot(*args))
    span = rule.span(first, first + 365 * DAY - 1, first, 2)

    assert (span.count, span.latest) == (261 * DAY, [first + 365 * DAY - 2, first + 365 * DAY - 1])
    assert len(steps) < 365


def test_centuries_are_estimated():
    span = daily("12:00", "UTC", skip=weekends()).span(
        FRIDAY.timestamp(), FRIDAY.timestamp() + 700 * YEAR, 0, 1
    )
    assert (span.count, span.exact) == (pytest.approx(500 * 365.25, rel=0.01), False)


@pytest.mark.parametrize(
    ("expr", "off", "shift", "slot"),
    [
        ("30 23 * * FRI", "FRI", "next", "2027-03-28 00:00"),
        ("30 23 * * SUN", "SUN", "previous", "2027-03-28 00:00"),
        ("30 23 * * SAT", "SUN", None, "2027-03-28 00:00"),
        ("30 23 * * SAT,SUN", "SAT", None, "2027-03-28 23:30"),
    ],
)
def test_a_slot_in_a_skipped_last_hour_is_judged_by_its_own_day(expr, off, shift, slot):
    rule = cron(expr, "America/Nuuk", skip=weekends(off), shift=shift)
    found = rule.next_after(datetime(2027, 3, 25, tzinfo=UTC))
    assert (f"{found:%Y-%m-%d %H:%M}", rule.excludes(found.timestamp())) == (slot, None)
