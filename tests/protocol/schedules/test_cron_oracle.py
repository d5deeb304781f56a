"""Cron against an oracle that watches a wall clock tick, as a cron daemon does.

The oracle shares no code with the product. It does not even parse: each expression is made with its meaning.
"""

import random
import re
from calendar import monthrange
from datetime import UTC, date, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from sched_protocol.schedules import Cron, cron
from sched_protocol.schedules.rules import Span

DAY = 86_400
ZONES = [
    "UTC",
    "America/New_York",
    "America/Santiago",
    "America/Havana",
    "America/St_Johns",
    "America/Nuuk",
    "America/Caracas",
    "America/Sao_Paulo",
    "Europe/Berlin",
    "Europe/Dublin",
    "Europe/Moscow",
    "Africa/Cairo",
    "Africa/Casablanca",
    "Asia/Tehran",
    "Asia/Gaza",
    "Asia/Pyongyang",
    "Australia/Lord_Howe",
    "Pacific/Chatham",
    "Pacific/Apia",
    "Antarctica/Troll",
    "Antarctica/Casey",
]
MONTHS = dict(
    enumerate(["jan", "FEB", "Mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "december"], 1)
)
WEEKDAYS = dict(enumerate(["sun", "MON", "Tue", "wed", "thu", "friday", "sat"]))


def random_field(rng, low, high, likely, names=None, extras=(), open_steps=True):
    """A field's text and its values. They lean towards `likely`, so that slots land on the clock change."""

    def word(number):
        return rng.choice([str(number), f"{number:02}", (names or {}).get(number, str(number))])

    def item():
        first = rng.choice([rng.randint(low, high), min(high, max(low, likely + rng.randint(-1, 1)))])
        last, step = rng.randint(first, high), rng.choice([1, 2, 3, 5, 7, rng.randint(1, high + 2)])
        return rng.choice(
            [
                (word(first), [first]),
                (word(likely), [likely]),
                (f"{word(first)}-{word(last)}", range(first, last + 1)),
                (f"{word(first)}-{word(last)}/{step}", range(first, last + 1, step)),
                (f"*/{step}", range(low, high + 1, step)),
                *([(f"{word(first)}/{step}", range(first, high + 1, step))] if open_steps else []),
                *extras,
            ]
        )

    if rng.random() < (0.5 if low or names else 0.15):
        return "*", set(range(low, high + 1))
    items = [item() for _ in range(rng.choice([1, 1, 2, 3]))]
    return ",".join(text for text, _ in items), {value for _, values in items for value in values}


def stood_in_for(day, weekday, length):
    """The days of the month whose nearest working day this is."""
    if weekday in (0, 6):
        return []
    days = [day]
    if weekday == 5:  # Its Saturday, and a Sunday that ends the month.
        days += [day + 1] + [day + 2] * (day + 2 == length)
    if weekday == 1:  # Its Sunday, and a Saturday that starts the month.
        days += [day - 1] + [1] * (day == 3)
    return [each for each in days if 1 <= each <= length]


class Oracle:
    def __init__(self, rng, near, with_seconds=False):
        weekday, week = near.isoweekday() % 7, rng.choice([(near.day + 6) // 7, rng.randint(1, 5)])
        nth = [(f"{weekday}#{week}", [(weekday, week)]), (f"L{weekday}", [(weekday, "last")])]
        # With seconds, the forms that Debian's cron lacks are refused if both day fields are restricted.
        is_extended = rng.random() < 0.6
        has_one_day_field = is_extended and (with_seconds or rng.random() < 0.3)
        before_last = monthrange(near.year, near.month)[1] - near.day
        back, target = (
            rng.choice([before_last, rng.randint(0, 30)]),
            rng.choice([near.day, 1, 28, 29, 30, 31]),
        )
        dates = [("L", [("last", 0)])]
        if is_extended:
            nth.append((f"{weekday}L", [(weekday, "last")]))
            dates += [
                (f"L-{back}", [("last", back)]),
                (f"{target}W", [("near", target)]),
                ("LW", [("near", ("last", 0))]),
                (f"L-{back}W", [("near", ("last", back))]),
            ]
        field = partial(random_field, rng, open_steps=is_extended)
        second, self.seconds = field(0, 59, 0) if with_seconds else ("", {0})
        minute, self.minutes = field(0, 59, near.minute)
        hour, self.hours = field(0, 23, near.hour)
        day, self.days = field(1, 31, near.day, extras=dates)
        month, self.months = field(1, 12, near.month, MONTHS)
        weekday, self.weekdays = field(0, 7, weekday, WEEKDAYS, nth, open_steps=False)
        anything = "*" if re.search(r"(?i)[a-z].*/", month) else "?"  # Quartz ignores the step of a name.
        if has_one_day_field and day != "*":
            weekday, self.weekdays = anything, set(range(7))
        elif has_one_day_field and weekday.isalpha():
            day = anything
        self.expr = f"{second} {minute} {hour} {day} {month} {weekday}"
        self.wildcard = any(re.match(r"\*|\d+/", text) for text in (minute, hour))
        self.both_days = day[0] in "*?" or weekday[0] in "*?"

    def matches_day(self, day):
        length, weekday = monthrange(day.year, day.month)[1], day.isoweekday() % 7
        names = {day.day, ("last", length - day.day)}
        for target in stood_in_for(day.day, weekday, length):
            names |= {("near", target), ("near", ("last", length - target))}
        by_date = bool(names & self.days)
        ways = {weekday, day.isoweekday(), (weekday, (day.day + 6) // 7)}
        if day.day + 7 > length:
            ways.add((weekday, "last"))
        by_weekday = bool(ways & self.weekdays)
        return day.month in self.months and (all if self.both_days else any)([by_date, by_weekday])

    def matches(self, wall):
        in_time = wall.second in self.seconds and wall.minute in self.minutes and wall.hour in self.hours
        return in_time and self.matches_day(wall)

    def slots(self, ticks, tick):
        slots, reached = [], ticks[0][1] - tick
        for instant, wall in ticks:
            due = self.wildcard and self.matches(wall)
            while not self.wildcard and reached < wall:
                reached += tick
                due = due or self.matches(reached)
            if due:
                slots.append(instant)
        return slots


def near_changes(tz, years):
    """Instants at most 15 minutes after each change of offset."""

    def changed(instant, since):
        return len({datetime.fromtimestamp(t, tz).utcoffset() for t in (instant - since, instant)}) > 1

    start, stop = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in years)
    days = [instant for instant in range(start, stop, DAY) if changed(instant, DAY)]
    return [t for day in days for t in range(day - DAY + 900, day + 1, 900) if changed(t, 900)] or [start]


def check_around(rng, name, change, expressions, with_seconds=False):
    tz = ZoneInfo(name)
    step, reach = (1, 4 * 3600) if with_seconds else (60, 2 * DAY)
    instants = range(change - reach, change + reach, step)
    ticks = [(t, datetime.fromtimestamp(t, tz).replace(tzinfo=None)) for t in instants]
    for _ in range(expressions):
        near = datetime.fromtimestamp(change - 900, tz) + timedelta(minutes=rng.choice([-30, 0, 15, 30, 75]))
        oracle = Oracle(rng, near, with_seconds)
        schedule, slots = Cron(oracle.expr, name), oracle.slots(ticks, timedelta(seconds=step))
        starts = [change + rng.uniform(-7200, 7200) for _ in range(6)] + [change - 1, change, instants[0]]
        nearest = sorted(slots, key=lambda slot: abs(slot - change))[:8]
        for after in starts + nearest:
            later = [slot for slot in slots if slot > after]
            found = schedule.next_slot(after, 0)
            if not later:
                assert found is None or found > instants[-1], (schedule, after)
                continue
            assert found == later[0], (schedule, after)
            until, keep = rng.choice([*starts, *nearest, instants[-1]]), rng.choice([0, 1, 3, 20])
            covered = [slot for slot in later if slot <= until]
            expected = Span(len(covered), covered[max(0, len(covered) - keep) :], True)
            assert schedule.span(found, until, 0, keep) == expected, (schedule, found, until)


def check_calendar(rng):
    start = date(2024, 1, 1) + timedelta(days=rng.randrange(80 * 365))
    oracle = Oracle(rng, datetime(start.year, start.month, rng.randint(1, 28)) - timedelta(days=2))
    expr = "0 0 " + oracle.expr.split(maxsplit=2)[2]
    days = (start + timedelta(days=n) for n in range(5 * 365))
    slots = [(day - date(1970, 1, 1)).days * DAY for day in days if oracle.matches_day(day)]
    if not slots:
        return
    schedule = cron(expr, "UTC")
    for index in rng.sample(range(len(slots) - 1), min(25, len(slots) - 1)):
        after = rng.choice([slots[index], rng.randrange(slots[index], slots[index + 1])])
        assert schedule.next_slot(after, 0) == slots[index + 1], (expr, after)
    assert schedule.span(slots[0], slots[-1], 0, 3) == Span(len(slots), slots[-3:], True), expr
    assert schedule.describe().startswith("At 00:00")


@pytest.mark.parametrize("name", ZONES)
def test_slots_around_clock_changes_match_the_oracle(name):
    rng = random.Random(name)
    changes = near_changes(ZoneInfo(name), (2010, 2030))
    for change in rng.sample(changes, min(4, len(changes))):
        check_around(rng, name, change, expressions=12)
    check_around(rng, name, rng.choice(changes), expressions=3, with_seconds=True)


def test_a_skipped_day_matches_the_oracle():
    samoa_crosses_the_date_line = int(datetime(2011, 12, 30, 10, tzinfo=UTC).timestamp())
    check_around(random.Random(0), "Pacific/Apia", samoa_crosses_the_date_line, expressions=60)


def test_days_over_years_match_the_oracle():
    rng = random.Random(0)
    for _ in range(200):
        check_calendar(rng)
