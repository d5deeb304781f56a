"""Calendars against an oracle that watches a wall clock tick, and judges each slot by itself."""

import random
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from holidays import country_holidays

from sched_protocol.schedules import Calendar, Cron, Every
from sched_protocol.schedules.calendars.days import DaysOff, Holidays
from sched_protocol.schedules.rules import Span
from tests.protocol.schedules.test_cron_oracle import DAY, ZONES, Oracle, near_changes

TICK = 900
REACH = 14 * DAY
"""The clock is watched for this long on both sides of a change."""
CHECKED = 4 * DAY
"""Slots are compared for this long on both sides, so that all which can move there have been seen."""
STEPS = {None: 0, "previous": -1, "next": 1}


class Watched:
    """The ticks around a clock change. A day lasts until the clock first shows a later date."""

    def __init__(self, name, change):
        self.name, self.change = name, change
        tz = ZoneInfo(name)
        instants = range(change - REACH, change + REACH, TICK)
        self.ticks = [(t, datetime.fromtimestamp(t, tz).replace(tzinfo=None)) for t in instants]
        self.midnights = {instant for instant, wall in self.ticks if not (wall.hour or wall.minute)}
        self.dates, latest = {}, self.ticks[0][1].date()
        for instant, wall in self.ticks:
            latest = self.dates[instant // TICK] = max(latest, wall.date())

    def day(self, instant):
        return self.dates.get(instant // TICK)


def random_days_off(rng, middle):
    weekdays = rng.choice([(), (5, 6), (4, 5), (rng.randrange(7),)])
    dates = {middle + timedelta(days=rng.randint(-3, 3)) for _ in range(rng.randint(0, 3))}
    country = rng.choice([None, "DE", "US"])
    public = country_holidays(country) if country else {}
    days_off = DaysOff(weekdays, tuple(sorted(dates)), (Holidays(country),) if country else ())
    return days_off, lambda day: day and (day.weekday() in weekdays or day in dates or day in public)


def cron_slots(rng, clock, is_off, step):
    near = datetime.fromtimestamp(clock.change - TICK, ZoneInfo(clock.name))
    oracle = Oracle(rng, near + timedelta(days=rng.randint(-2, 2), minutes=rng.choice([0, 15, 45])))
    minute = rng.choice(["*/15", "0", "30", "15,45"])
    oracle.minutes = {0, 15, 30, 45} if minute == "*/15" else set(map(int, minute.split(",")))
    _, hour, *days = oracle.expr.split()
    oracle.wildcard = any(re.match(r"\*|\d+/", text) for text in (minute, hour))
    tick = timedelta(seconds=TICK)
    slots = oracle.slots(clock.ticks, tick)
    fires_at_midnight = 0 in oracle.hours and 0 in oracle.minutes

    def day_of(slot):
        """A slot that a gap has pushed to midnight is still one of the day before."""
        is_pushed = slot in clock.midnights and not fires_at_midnight
        return clock.day(slot) - timedelta(days=is_pushed)

    receiving = set()
    for day in {day_of(slot) for slot in slots if step and is_off(day_of(slot))}:
        while is_off(day):
            day += timedelta(days=step)
        receiving.add(day)
    oracle.matches_day = lambda day: True
    moved = [slot for slot in oracle.slots(clock.ticks, tick) if day_of(slot) in receiving]
    kept = [slot for slot in slots if not is_off(day_of(slot))]
    return Cron(" ".join([minute, hour, *days]), clock.name), {*kept, *moved}


def interval_slots(rng, clock, is_off, step, anchor, start):
    interval = rng.choice([1020, 3600, 5400, 5 * 3600, 16 * 3600, DAY, DAY + 1800, 2 * DAY, 3 * DAY])
    first = anchor - 2 * REACH // interval * interval if start is None else start
    slots = set()
    for slot in range(first, clock.change + REACH, interval):
        while step and is_off(clock.day(slot)):
            slot += step * DAY
        if not is_off(clock.day(slot)):
            slots.add(slot)
    return Every(interval), slots


def check_around(rng, name, change, calendars):
    clock = Watched(name, change)
    for _ in range(calendars):
        days_off, is_off = random_days_off(rng, clock.day(change))
        shift = rng.choice([*STEPS])
        anchor, start, end = (change + rng.randint(-3 * 96, 3 * 96) * TICK for _ in range(3))
        start, end = (bound if rng.random() < 0.25 else None for bound in sorted([start, end]))
        if rng.random() < 0.5:
            rule, found = cron_slots(rng, clock, is_off, STEPS[shift])
        else:
            rule, found = interval_slots(rng, clock, is_off, STEPS[shift], anchor, start)
        calendar = Calendar(rule, name, days_off, shift, start, end)
        first, last = max(change - CHECKED, start or 0), min(change + CHECKED, end or change + CHECKED)
        slots = sorted(slot for slot in found if first <= slot <= last)
        instants = [change + rng.uniform(-CHECKED, CHECKED) for _ in range(8)] + [change - CHECKED - 1]
        for after in instants + rng.sample(slots, min(len(slots), 12)):
            later = [slot for slot in slots if slot > after]
            slot = calendar.next_slot(after, anchor)
            if not later:
                assert slot is None or (end is None and slot > last), (calendar, anchor, after)
                continue
            assert slot == later[0], (calendar, anchor, after)
            assert calendar.excludes(slot) is None
            until, keep = rng.choice([*instants, rng.choice(later), last]), rng.choice([0, 1, 3, 50])
            covered = [each for each in later if each <= until]
            expected = Span(len(covered), covered[max(0, len(covered) - keep) :], True)
            assert calendar.span(slot, until, anchor, keep) == expected, (calendar, anchor, slot, until)


@pytest.mark.parametrize("name", ZONES)
def test_calendars_around_clock_changes_match_the_oracle(name):
    rng = random.Random(name)
    changes = near_changes(ZoneInfo(name), (2012, 2030))
    for change in rng.sample(changes, min(2, len(changes))):
        check_around(rng, name, change, calendars=8)


def test_a_calendar_around_a_skipped_day_matches_the_oracle():
    samoa_crosses_the_date_line = int(datetime(2011, 12, 30, 10, tzinfo=UTC).timestamp())
    check_around(random.Random(0), "Pacific/Apia", samoa_crosses_the_date_line, calendars=30)


def test_calendars_around_a_day_whose_last_hour_is_skipped_match_the_oracle():
    nuuk_skips_saturday_night = int(datetime(2027, 3, 28, 1, tzinfo=UTC).timestamp())
    check_around(random.Random(0), "America/Nuuk", nuuk_skips_saturday_night, calendars=30)
