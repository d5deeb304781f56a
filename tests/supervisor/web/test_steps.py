"""Where a workflow's steps, waits and messages fall on its time axis."""

from msgspec.structs import asdict

from sched_protocol.durations import DAY, HOUR
from sched_protocol.records import MessageInfo, RunInfo, RunStatus, to_datetime
from sched_supervisor.web import steps
from sched_supervisor.web.scans import Finding

START = 1_800_000_000


def step(number, queued, started, finished, job="part"):
    times = [to_datetime(START + seconds) for seconds in (queued, queued, started, finished)]
    return RunInfo(
        **dict(zip(("enqueued_at", "due_at", "started_at", "finished_at"), times, strict=True)),
        **dict.fromkeys(("error", "worker", "schedule", "scheduled_for", "last_slot", "progress")),
        id=number,
        job=job,
        queue="default",
        priority=0,
        state="succeeded",
        attempts=1,
        slots=1,
    )


def chart(runs, length, messages=(), is_done=True, **changes):
    own = asdict(step(0, 0, 0, length, "flow")) | changes
    status = RunStatus(**own, history=[], waiting_for=[], packed_call=b"", packed_result=None)
    summary = {}
    for end in range(len(runs), 0, -500):
        steps.add_steps(summary, reversed(runs[max(end - 500, 0) : end]), START + length)
    return steps.chart(status, Finding(summary, START + length, is_done), messages)


def story(chart):
    return [(row.kind, row.start - START, row.end - START) for row in chart.rows]


def test_the_waits_between_three_steps_over_three_days_have_rows_of_their_own():
    runs = [step(1, 0, 1, 2), step(2, 602, 602, 603), step(3, 3 * DAY, 3 * DAY + 5, 3 * DAY + 6)]
    drawn = chart(runs, 3 * DAY + 6, [MessageInfo("packed", to_datetime(START + 3 * DAY - 0.125), "")])
    assert story(drawn) == [
        ("step", 0, 2),
        ("wait", 2, 602),
        ("step", 602, 603),
        ("wait", 603, 3 * DAY - 0.125),
        ("message", 3 * DAY - 0.125, 3 * DAY - 0.125),
        ("step", 3 * DAY, 3 * DAY + 6),
    ]
    assert drawn.ticks() == [DAY, 2 * DAY]


def test_a_long_loop_takes_two_rows_and_keeps_its_longest_pause():
    starts = [10 * number + HOUR * (number >= 700) for number in range(2000)]
    drawn = chart([step(n, at, at, at + 1) for n, at in enumerate(starts)], starts[-1] + 1)
    loop, waits = drawn.rows
    assert (loop.kind, waits.kind, drawn.steps) == ("job", "waits", 2000)
    assert len(loop.running) <= 100
    assert (START + 6991, START + 7000 + HOUR) in waits.waiting


def test_a_step_that_outlives_its_workflow_stretches_the_axis_and_makes_no_wait():
    drawn = chart([step(1, 0, 50, 60)], 1)
    assert (story(drawn), drawn.end - START) == ([("step", 0, 60)], 60)


def test_the_time_of_the_steps_that_are_still_unread_is_not_called_a_wait():
    assert story(chart([step(9, 50, 50, 60)], 60, is_done=False)) == [("step", 50, 60)]


def test_the_wait_that_goes_on_begins_with_the_last_message():
    sent = [MessageInfo("packed", to_datetime(START + seconds), "") for seconds in (-5, 7)]
    drawn = chart([step(1, 0, 1, 2)], 60, sent, state="queued", waits_for="the message 'delivered'")
    assert story(drawn)[1:] == [("step", 0, 2), ("wait", 2, 7), ("message", 7, 7), ("present", 7, 60)]
