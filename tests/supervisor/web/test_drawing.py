"""The arithmetic behind the charts and the timeline."""

from itertools import islice

import pytest

from sched_protocol.durations import DAY
from sched_protocol.records import RunInfo, ScheduleInfo, to_datetime
from sched_protocol.schedules import cron, every, weekends
from sched_protocol.schedules.coming import Slot, coming_slots
from sched_supervisor.web import charts
from sched_supervisor.web.sampler import Sample, Sampler
from sched_supervisor.web.timeline import SCALES, Axis

HOUR_START = 1_800_000_000
NOW = HOUR_START + 30
PRESENT = SCALES["1h"].past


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


def row(runs=(), rule=None):
    axis = Axis(SCALES["1h"], NOW)
    request = axis.slots_request("job")
    firsts = [Slot(rule.next_slot(NOW, HOUR_START), "", rule, HOUR_START)] if rule else []
    coming = islice(coming_slots(firsts, grid=request.grid), request.limit)
    return axis.row(runs, [], [to_datetime(slot.at) for slot in coming], axis.start)


def marks(cells):
    return {index - PRESENT: cell.mark for index, cell in enumerate(cells) if cell.mark}


def test_ran_failed_skipped_and_missed_slots_have_marks_of_their_own():
    runs = [
        slot(1, NOW - 240, "succeeded"),
        slot(2, NOW - 180, "failed"),
        slot(3, NOW - 120, "skipped", "overlap"),
        slot(4, NOW - 60, "skipped", "missed_while_paused"),
        slot(5, NOW - 7200, "failed"),
    ]
    assert marks(row(runs)) == {-4: "ran", -3: "failed", -2: "skipped", -1: "missed"}


@pytest.mark.parametrize(
    ("rule", "days_ago"),
    [
        (cron("0 8 * * MON-FRI", "UTC"), [7, 4, 3]),
        (every("1d", tz="UTC", skip=weekends()), [7, 4, 3]),
        (cron("0 9 * * *", "UTC"), [7, 5, 3]),  # It was edited since, and tells nothing.
    ],
    ids=str,
)
def test_a_range_of_missed_slots_leaves_the_weekend_empty(rule, days_ago):
    friday = HOUR_START
    axis = Axis(SCALES["7d"], friday)
    missed = slot(1, friday - 7 * DAY, "skipped", "missed_while_down", 3, friday - 3 * DAY)
    schedule = ScheduleInfo(
        job="job", name="", rule=rule, anchor=to_datetime(friday - 9 * DAY), next_at=None, packed_call=b""
    )
    cells = axis.row([missed], [schedule], [], axis.start)
    assert [(friday - cell.start) // DAY for cell in cells if cell.counts["missed"] == 1] == days_ago


def test_one_failure_is_not_hidden_by_the_successes_beside_it():
    cell = row([slot(n, HOUR_START + n, "failed" if n == 7 else "succeeded") for n in range(20)])[PRESENT]
    assert (cell.mark, cell.runs[cell.mark]) == ("failed", 7)
    assert cell.tip.endswith("1 failed, 19 ran")


def test_a_range_of_slots_that_began_years_ago_fills_the_cells_it_reaches():
    years = 10**8
    cells = row([slot(1, HOUR_START - years, "skipped", "missed_while_down", years + 1, HOUR_START)])
    assert [cell.counts["missed"] for cell in cells[: PRESENT + 2]] == [60] * PRESENT + [1, 0]


@pytest.mark.parametrize(
    ("rule", "cells"),
    [(every("5m"), [5, 10, 15]), (cron("*/7 * * * *", "UTC"), [7, 14]), (every("1ms"), range(16))],
)
def test_coming_slots_fall_in_their_cells(rule, cells):
    assert marks(row(rule=rule)) == dict.fromkeys(cells, "coming")


def test_the_rate_is_level_when_samples_and_bars_are_out_of_step():
    sampler = Sampler()
    for second in range(0, 400, 2):
        sampler.add(Sample(HOUR_START + second + 0.3, second * 50, int(second >= 300), second))
    throughput, failures, depth = charts.activity(sampler, "5m")
    assert {round(bar.value, 3) for bar in throughput.bars} == {50}
    assert (throughput.figure, failures.figure, depth.figure) == ("50", "1", "398")
    assert (throughput.top, depth.top) == (60, 400)


def test_counters_that_start_again_draw_no_negative_rate():
    sampler = Sampler()
    for second, succeeded in enumerate([100, 200, 0, 10]):
        sampler.add(Sample(HOUR_START + second, succeeded, 0, 0))
    assert charts.activity(sampler, "1h")[0].figure == "10"
