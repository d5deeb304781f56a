"""The arithmetic behind the charts and the timeline."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from sched_protocol.durations import DAY, HOUR
from sched_protocol.records import Activity, Outage, Period, RunInfo, ScheduleInfo, to_datetime
from sched_protocol.schedules import cron, every, once, weekends
from sched_supervisor.formatting import local, reader_zone
from sched_supervisor.web import charts
from sched_supervisor.web.axis import SCALES, Axis
from sched_supervisor.web.gaps import Gap, find_gaps
from sched_supervisor.web.timeline import Row, fitting_scale

HOUR_START = 1_800_000_000
NOW = HOUR_START + 30
PRESENT = SCALES["1h"].past


@pytest.fixture(autouse=True)
def _read_in_utc():
    token = reader_zone.set(ZoneInfo("UTC"))
    yield
    reader_zone.reset(token)


def slot(number, at, state, reason=None, slots=1, last=None):
    return RunInfo(
        **dict.fromkeys(("enqueued_at", "due_at", "scheduled_for"), to_datetime(at)),
        **dict.fromkeys(("worker", "started_at", "finished_at", "progress")),
        job="job",
        queue="default",
        priority=0,
        attempts=1,
        schedule="",
        id=number,
        state=state,
        error=None,
        reason=reason,
        slots=slots,
        last_slot=to_datetime(last),
    )


def missed(first, last, slots):
    return slot(1, first, "skipped", "missed_while_paused", slots, last)


def schedule(rule, after=NOW, anchor=HOUR_START):
    next_at = to_datetime(rule.next_slot(after, anchor))
    anchor = to_datetime(anchor)
    return ScheduleInfo(job="job", name="", rule=rule, anchor=anchor, next_at=next_at, packed_call=b"")


def row(runs=(), of=None, span="1h", now=NOW):
    row = Row(Axis(SCALES[span], now))
    for run in runs:
        row.add_run(run, of)
    return row


def marks(row):
    return {index - PRESENT: cell.marked[0].mark for index, cell in enumerate(row.cells) if cell.marked}


def words(row):
    return [f"{slots.total} {slots.mark} {slots.times}" for slots in row.in_words()]


def test_ran_failed_skipped_and_missed_slots_have_marks_of_their_own():
    runs = [
        slot(1, NOW - 240, "succeeded"),
        slot(2, NOW - 180, "failed"),
        slot(3, NOW - 120, "skipped", "overlap"),
        slot(4, NOW - 60, "skipped", "missed_while_paused"),
        slot(5, NOW - 7200, "failed"),
    ]
    assert marks(row(runs)) == {-4: "ran", -3: "failed", -2: "skipped", -1: "missed"}


def test_a_manual_run_is_not_drawn_and_a_backfill_is_not_a_slot_that_fired():
    manual = replace(slot(1, NOW - 240, "succeeded"), schedule=None, scheduled_for=None)
    backfill = replace(slot(2, NOW - 120, "succeeded"), is_backfill=True)
    assert marks(row([manual, backfill])) == {-2: "backfill"}


def test_a_range_of_missed_slots_is_drawn_in_the_groups_of_its_rule():
    run = missed(HOUR_START - 120, HOUR_START + 4, 15)
    assert words(row([run], schedule(cron("0-4 * * * * *", "UTC")), "5m")) == [
        "5 missed Fri 15 07:58:00 to 07:58:04",
        "5 missed Fri 15 07:59:00 to 07:59:04",
        "5 missed Fri 15 08:00:00 to 08:00:04",
    ]


@pytest.mark.parametrize("rule", [cron("0 8 * * MON-FRI", "UTC"), every("1d", tz="UTC", skip=weekends())])
def test_a_range_of_missed_slots_leaves_the_weekend_empty(rule):
    friday = HOUR_START
    drawn = row([missed(friday - 7 * DAY, friday - 3 * DAY, 3)], schedule(rule), "7d", friday)
    assert [(friday - slots.first) / DAY for slots in drawn.in_words()] == [7, 4, 3]


@pytest.mark.parametrize("rule", [None, cron("30 * * * * *", "UTC"), cron("* * * * * *", "UTC")], ids=str)
def test_a_range_whose_rule_has_gone_or_changed_is_marked_only_at_its_ends(rule):
    drawn = row([missed(HOUR_START - 120, HOUR_START + 4, 15)], rule and schedule(rule), "5m")
    assert words(drawn) == ["1 missed Fri 15 07:58:00", "1 missed Fri 15 08:00:04"]
    assert sum(cell.is_partial for cell in drawn.cells) == 25


def test_a_range_of_an_interval_keeps_its_slots_after_a_clock_step_has_moved_the_anchor():
    drawn = row([missed(NOW - 600, NOW - 200, 3)], schedule(every("200s"), anchor=NOW - 7))
    assert [NOW - slots.first for slots in drawn.in_words()] == [600, 400, 200]


def test_one_failure_is_not_hidden_by_the_successes_beside_it():
    runs = [slot(n + 1, HOUR_START + n, "failed" if n == 7 else "succeeded") for n in range(20)]
    marked = row(runs).cells[PRESENT].marked
    assert [(slots.mark, slots.total, slots.run) for slots in marked] == [("failed", 1, 8), ("ran", 19, 20)]


def test_a_range_of_slots_that_began_years_ago_fills_the_cells_it_reaches():
    years = 10**8
    drawn = row([missed(HOUR_START - years, HOUR_START, years + 1)], schedule(every("1s")))
    assert [slots.total for cell in drawn.cells for slots in cell.marked] == [60] * PRESENT + [1]


@pytest.mark.parametrize(
    ("rule", "cells"),
    [
        (every("5m"), [5, 10, 15]),
        (cron("*/7 * * * *", "UTC"), [7, 14]),
        (every("1ms"), range(16)),
        (every("5m", after_finish=True), [5]),
    ],
)
def test_coming_slots_fall_in_their_cells(rule, cells):
    drawn = row()
    drawn.add_schedule(schedule(rule), is_held=False)
    assert marks(drawn) == dict.fromkeys(cells, "coming")


def test_slots_that_pass_in_a_pause_are_held_and_none_is_coming():
    drawn = row()
    drawn.add_schedule(schedule(every("5m"), after=NOW - 700), is_held=True)
    assert marks(drawn) == dict.fromkeys([-10, -5, 0], "held")


def test_slots_that_ran_before_the_clock_was_set_back_are_not_drawn_in_the_future():
    drawn = row([slot(1, NOW + 600, "succeeded"), slot(2, NOW - 60, "succeeded")])
    assert (marks(drawn), drawn.is_clock_set_back) == ({-1: "ran"}, True)


@pytest.mark.parametrize(
    ("rule", "span"),
    [(every("2s"), "5m"), (every("5m"), "1h"), (every("1d"), "7d"), (once(to_datetime(NOW + DAY)), "7d")],
)
def test_a_jobs_page_opens_at_a_scale_that_shows_its_slots(rule, span):
    assert fitting_scale([schedule(rule)]) == span


@pytest.mark.parametrize(
    ("zone", "now"),
    [
        ("Europe/Berlin", "2027-11-02T12:00"),
        ("America/Chicago", "2027-03-13T12:00"),
        ("Australia/Lord_Howe", "2027-04-06T12:00"),
        ("America/Santiago", "2027-09-07T12:00"),  # Its Sunday has no midnight.
        ("Asia/Kathmandu", "2027-01-06T12:00"),
    ],
)
def test_each_day_of_the_axis_begins_when_the_readers_does(zone, now):
    reader_zone.set(ZoneInfo(zone))
    axis = Axis(SCALES["7d"], datetime.fromisoformat(now).replace(tzinfo=ZoneInfo(zone)).timestamp())
    for label, start, end in zip(axis.labels, axis.edges, axis.edges[1:], strict=False):
        day = local(start, "%a %d")
        assert day == local(end - 1, "%a %d")
        assert label == ("" if day == local(start - 1, "%a %d") else day)
    assert axis.index(axis.now) == axis.present


def test_an_hour_that_comes_twice_has_two_labels():
    reader_zone.set(ZoneInfo("Europe/Berlin"))
    axis = Axis(SCALES["6h"], datetime.fromisoformat("2027-10-31T04:30+01:00").timestamp())
    assert [*filter(None, axis.labels)][1:5] == ["01:00 +0200", "02:00 +0200", "02:00 +0100", "03:00 +0100"]


def test_an_outage_is_drawn_as_wide_as_it_was_long():
    axis = Axis(SCALES["1h"], NOW, [Gap(NOW - 1230, NOW - 90, "down"), Gap(0, NOW - 2 * HOUR, "down")])
    assert axis.bands == [(round(100 * 40 / 76, 1), 25, "down")]


def test_charts_count_exactly_and_tell_an_outage_from_time_with_no_data():
    start = HOUR_START - HOUR
    served = [0] * 15 + [60] * 15 + [0] * 15 + [60] * 15
    periods = [
        Period(to_datetime(start + 60 * minute), seconds, 2 * seconds, seconds // 60, minute * bool(seconds))
        for minute, seconds in enumerate(served)
    ]
    activity = Activity(60, periods, [Outage(periods[30].start, periods[45].start)])
    throughput, failures, depth = charts.of_activity(activity, "1h", 1234)
    assert (throughput.title, throughput.figure) == ("Throughput, 2 a second", "3,600")
    assert (failures.figure, failures.unit, depth.figure) == ("30", "in the 30m with data", "1,234")
    assert (throughput.top, depth.top) == (200, 60)
    assert failures.bands == [(0, 25, "unknown"), (50, 25, "down")]
    assert [(gap.kind, gap.is_open) for gap in find_gaps(activity)] == [("down", False), ("unknown", True)]
