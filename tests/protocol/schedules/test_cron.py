import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest
from croniter import croniter

from sched_protocol.schedules import Cron, cron
from sched_protocol.schedules.rules import Span

CASES = [json.loads(line) for line in Path(__file__).with_name("cron.jsonl").read_text().splitlines()]


def following(schedule, after, count):
    dt, slots = datetime.fromisoformat(after), []
    for _ in range(count):
        dt = schedule.next_after(dt)
        slots.append(dt.isoformat())
    return slots


def unix(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize("case", [case for case in CASES if "next" in case], ids=lambda case: case["expr"])
def test_slots_follow_debians_rule(case):
    schedule = cron(case["expr"], case["tz"])
    assert following(schedule, case["after"], len(case["next"])) == case["next"], case["why"]
    slots = [unix(text) for text in case["next"]]
    assert schedule.span(slots[0], slots[-1], 0, 3) == Span(len(slots), slots[-3:], True)


@pytest.mark.parametrize("case", [case for case in CASES if "error" in case], ids=lambda case: case["expr"])
def test_bad_expressions_are_refused(case):
    with pytest.raises(ValueError, match="cron expression"):
        cron(case["expr"])


def test_a_skipped_time_runs_once_as_the_gap_ends():
    slots = following(cron("0 2 * * *", "America/Los_Angeles"), "2025-03-09T00:00-08:00", 2)
    assert slots == ["2025-03-09T03:00:00-07:00", "2025-03-10T02:00:00-07:00"]


def test_a_repeated_time_runs_on_the_first_pass_only():
    slots = following(cron("30 1 * * *", "America/New_York"), "2025-11-02T00:00-04:00", 2)
    assert slots == ["2025-11-02T01:30:00-04:00", "2025-11-03T01:30:00-05:00"]


def test_an_hourly_job_runs_on_both_passes():
    slots = following(cron("0 * * * *", "America/New_York"), "2025-11-02T00:30-04:00", 2)
    assert slots == ["2025-11-02T01:00:00-04:00", "2025-11-02T01:00:00-05:00"]


@pytest.mark.parametrize("expr", ["30 1 * * *", "*/10 * * * *", "0,20,40 0-2 * * *"])
def test_the_next_slot_from_inside_a_repeated_hour_is_strictly_later(expr):
    start = int(unix("2025-11-02T01:00-04:00"))
    for after in range(start, start + 7200, 300):
        assert cron(expr, "America/New_York").next_slot(after, 0) > after


def test_a_day_without_a_midnight_goes_on_at_two():
    slots = following(cron("0 */2 * * *", "Africa/Cairo"), "2025-04-24T22:00+02:00", 1)
    assert slots == ["2025-04-25T02:00:00+03:00"]


@pytest.mark.parametrize(("weekday", "name"), [(4, "Thursday"), (0, "Sunday"), (7, "Sunday")])
def test_weekdays_count_from_sunday(weekday, name):
    [slot] = following(cron(f"0 0 * * {weekday}", "UTC"), "2025-06-10T00:00Z", 1)
    assert f"{datetime.fromisoformat(slot):%A}" == name


@pytest.mark.parametrize(
    ("fields", "days"),
    [
        ("1-7 * sat", [1, 2, 3, 4, 5, 6, 7, 14, 21, 28]),
        ("13 * mon#2", [9, 13]),
        ("* * L5,mon#1,tue", [2, 3, 10, 17, 24, 27]),
        ("* * sat-sun", [1, 7, 8, 14]),
        ("* * sun-sun", [1, 8]),
        ("* * 7-7", [1, 8]),
        ("* * 7#2,L7", [8, 29]),
        ("*/2 * L1,L5", [27]),
        ("L June Wednesday", [4, 11, 18, 25, 30]),
        ("2-2/5,*/90 * *", [1, 2]),
        ("? * sat", [7, 14]),
        ("5/10 * ?", [5, 15, 25]),
        ("1W,14W,22W,25W * ?", [2, 13, 23, 25]),
        ("L-3,LW * *", [27, 30]),
        ("* * 5L,SUNL", [27, 29]),
        ("15W * tue#1", [3, 16]),
    ],
)
def test_day_fields_pick_these_days_of_june_2025(fields, days):
    slots = following(cron(f"0 22 {fields}", "UTC"), "2025-06-01T00:00Z", len(days))
    assert slots == [f"2025-06-{day:02}T22:00:00+00:00" for day in days]


@pytest.mark.parametrize(
    ("day", "after", "dates"),
    [
        ("1W", "2025-02-15", ["2025-03-03", "2025-04-01"]),
        ("LW", "2025-08-01", ["2025-08-29", "2025-09-30"]),
        ("31W", "2025-08-01", ["2025-08-29", "2025-10-31"]),
        ("31W", "2027-04-01", ["2027-05-31"]),
        ("L-3", "2028-02-01", ["2028-02-26", "2028-03-28"]),
        ("L-28", "2027-01-05", ["2027-03-03"]),
        ("L-3W", "2027-03-01", ["2027-03-29", "2027-04-27"]),
    ],
)
def test_a_day_never_leaves_its_month_and_a_month_without_it_has_no_slot(day, after, dates):
    slots = following(cron(f"0 9 {day} * ?", "UTC"), f"{after}T00:00Z", len(dates))
    assert slots == [f"{each}T09:00:00+00:00" for each in dates]


def test_30_february_points_to_jobs_without_a_schedule():
    with pytest.raises(ValueError, match="without a schedule"):
        cron("0 0 30 2 *")


def test_a_wait_of_forty_years_is_not_taken_for_never():
    slots = following(cron("0 0 29 2 */7", "Europe/Berlin"), "2088-03-01T00:00Z", 1)
    assert slots == ["2128-02-29T00:00:00+01:00"]


def test_a_wildcard_that_only_names_skipped_times_is_refused():
    with pytest.raises(ValueError, match="America/New_York skip"):
        cron("* 2 * 3 sun#2", "America/New_York")


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("0 22-2 * * *", "hour.*backwards"),
        ("0 0 * * fri-mon", "weekday.*backwards"),
        ("0 0 * nov-feb *", "month.*backwards"),
        ("0 0 * * L", "weekday"),
        ("0 0 32W * *", "day of the month must be 1 to 31"),
        ("0 0 1-15W * *", "day of the month"),
        ("0 0 W * *", "day of the month"),
        ("0 0 L-31 * *", "after 'L-' must be 0 to 30"),
        ("0 0 L-30 2 *", "never fires"),
        ("0 0 30W 2 *", "never fires"),
        ("0 0 * * 8L", "weekday"),
        ("0 0 ? * 8", "weekday must be 0 to 7"),
        ("0 0 ?,1 * *", "day of the month"),
        ("0/0 * * * *", "step of zero"),
        ("60/5 * * * *", "minute must be 0 to 59"),
        ("0 0 0 1 1 * 1 1", "found 8"),
        ("0 0 1-L * *", "day of the month"),
        ("0 0 * * 1-5#2", "weekday"),
        ("0 0 * * 1#0", "weekday"),
        ("R(0-30) * * * *", "random"),
        ("0~30 * * * *", "random"),
        ("*-5 * * * *", "minute"),
        ("*/5/2 * * * *", "minute"),
        ("1.5 * * * *", "minute"),
        ("1_0 * * * *", "minute"),
        ("\N{ARABIC-INDIC DIGIT FIVE} * * * *", "minute"),
        ("60 0 0 * * *", "second"),
        ("@reboot", "on_boot"),
        ("1," * 1000 + "1 * * * *", "longer than"),
        (None, "must be text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_forms_on_which_crons_disagree_are_refused_by_name(expr, message):
    with pytest.raises(ValueError, match=message):
        cron(expr)


@pytest.mark.parametrize(
    ("expr", "follows"),
    [
        ("* 2 * * *", True),
        ("0 */2 * * *", True),
        ("@HOURLY", True),
        ("0/15 2 * * *", True),
        ("0 H/2 * * *", True),
        ("H H * * *", False),
        ("0 H(0-7)/2 * * *", False),
        ("0 0-23 * * *", False),
        ("0,*/5 2 * * *", False),
        ("* 30 2 * * *", False),
    ],
)
def test_only_a_star_or_an_open_step_in_the_minute_or_hour_follows_the_wall_clock(expr, follows):
    assert cron(expr).follows_wall_clock is follows


@pytest.mark.parametrize(
    ("expr", "english"),
    [
        ("0 9 * * mon-fri", "At 09:00, on Monday through Friday"),
        ("0 0 13 * 5", "At 00:00, on day 13 of the month, or on Friday"),
        ("0 0 */15 * 1", "At 00:00, on day 1, 16, and 31 of the month, but only on Monday"),
        ("0 0 1-31 * 5", "At 00:00"),
        ("0 0 L * L5", "At 00:00, on the last day of the month, or on the last Friday of the month"),
        ("0 0 1 * 7#2", "At 00:00, on day 1 of the month, or on the second Sunday of the month"),
        ("30 15 9 1 1-3 *", "At 09:15:30, on day 1 of the month, only in January through March"),
        ("*/20 * * * * *", "Every 20 seconds"),
        ("*/25 * * * *", "At 0, 25, and 50 minutes past the hour"),
        ("9,39 4 * * *", "At 04:09 and 04:39"),
        ("@hourly", "Every hour"),
        ("3/5 * * * *", "Every 5 minutes, starting at 3 minutes past the hour"),
        ("0 0/5 * * * ?", "Every 5 minutes"),
        ("0 9 ? * FRIL", "At 09:00, on the last Friday of the month"),
        ("0 9 LW * ?", "At 09:00, on the last weekday of the month"),
        ("0 9 15W * ?", "At 09:00, on the weekday nearest day 15 of the month"),
        ("0 9 L-3 * ?", "At 09:00, 3 days before the last day of the month"),
        ("0 9 L-1W * ?", "At 09:00, on the weekday nearest 1 day before the last day of the month"),
        ("0 9 1W * sun", "At 09:00, on the first weekday of the month, or on Sunday"),
    ],
)
def test_the_description_says_what_the_slots_do(expr, english):
    assert cron(expr).describe() == english


@pytest.fixture
def croniter_steps(monkeypatch):
    steps, get_next = [], croniter.get_next
    monkeypatch.setattr(croniter, "get_next", lambda *a, **k: steps.append(1) or get_next(*a, **k))
    return steps


def test_equal_schedules_share_one_computation(croniter_steps):
    assert len({Cron("17 4 * * *", "Asia/Tokyo").next_slot(1_900_000_123.5, 0) for _ in range(1000)}) == 1
    assert len(croniter_steps) == 1


def test_ten_years_of_seconds_are_counted_without_stepping_through_them(croniter_steps):
    first, until = unix("2025-01-01T00:00Z"), unix("2035-01-01T00:00Z")
    span = Cron("* * * * * *", "Europe/Berlin").span(first, until + 0.5, 0, 2)
    assert span == Span(until - first + 1, [until - 1, until], True)
    assert len(croniter_steps) < 10


def test_a_span_of_centuries_is_an_estimate_with_the_true_latest_slots():
    first, until = unix("2025-01-01T00:00Z"), unix("3025-01-01T00:00Z")
    span = cron("@daily", "UTC").span(first, until, 0, 2)
    assert span.count == pytest.approx(365_243, rel=0.001)
    assert (span.latest, span.exact) == ([until - 86_400, until], False)


def test_there_is_no_slot_past_the_end_of_the_calendar():
    assert cron("* * * * *", "Asia/Tokyo").next_slot(1e18, 0) is None


def test_threads_get_their_own_answers():
    schedule, starts = cron("* * * * *", "UTC"), range(0, 60 * 5000, 60)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(schedule.first_slot, starts)) == [start + 60 for start in starts]
