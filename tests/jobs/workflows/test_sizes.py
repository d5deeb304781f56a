"""A fan-out takes few replays, and a workflow past a limit fails with its name."""

import sys
from contextlib import suppress

import pytest

from sched_jobs import InvalidRequest, ResultUnavailable, RunFailed, context, job, workflow
from sched_protocol.limits import MIB


@pytest.mark.parametrize("is_one_call", [True, False])
@pytest.mark.parametrize(("seconds_apart", "most_replays"), [(0, 4), (60, 50)])
def test_a_fan_out_wakes_its_workflow_a_bounded_number_of_times(
    sched, steps, is_one_call, seconds_apart, most_replays
):
    part = steps("part", rate=f"1/{seconds_apart}s" if seconds_apart else None)
    replays = []

    @workflow
    def flow():
        replays.append(1)
        numbers = range(150)
        parts = part.enqueue_many([(n,) for n in numbers]) if is_one_call else [*map(part.enqueue, numbers)]
        return [each.result() for each in parts]

    start = sched.now
    assert flow.enqueue().result() == [*range(150)]
    assert len(replays) <= most_replays
    assert (sched.now - start).total_seconds() == pytest.approx(149 * seconds_apart)


def test_a_workflow_does_not_wait_for_the_parts_that_wait_for_it(sched):
    @workflow
    def child():
        return context().receive("go")

    @workflow
    def parent():
        for each in child.enqueue_many([()] * 100):
            each.send("go")
            each.result()

    run = parent.enqueue()
    sched.advance("1m")
    assert run.status().state == "succeeded"


def test_too_many_calls_start_none(sched, steps):
    part = steps("part")

    @workflow(retry=3)
    def flow():
        for _ in range(3):
            part.enqueue_many([()] * 100_000)

    with pytest.raises(RunFailed, match="can make 250,000 calls") as failure:
        flow.enqueue().result()
    assert (failure.value.status.attempts, sched.runs(part)) == (1, [])


def test_too_many_waits_end_it(sched, monkeypatch):
    monkeypatch.setattr("sched_jobs.workflows.replay.WORKFLOW_WAITS", 20)
    sched.raise_errors = False

    @workflow
    def flow():
        while True:
            context().sleep("1s")

    with pytest.raises(RunFailed, match="can wait 20 times: let it enqueue itself"):
        flow.enqueue().result()


def test_a_full_log_refuses_large_values_and_still_lets_it_clean_up(sched, steps):
    refund = steps("refund")

    @job
    def export(number):
        return bytes(15 * MIB)

    @workflow
    def flow():
        parts = export.enqueue_many([(n,) for n in range(5)])
        with pytest.raises(ResultUnavailable, match="limit of 64 MiB"):
            parts[4].result()
        assert refund("done") == "done"
        context().receive("go")
        context().record(lambda: bytes(15 * MIB))

    run = flow.enqueue()
    sched.drain()
    with pytest.raises(InvalidRequest, match="past the limit of 64 MiB"):
        run.send("go", bytes(15 * MIB))
    run.send("go")
    with pytest.raises(RunFailed, match="can keep 64 MiB"):
        run.result()


def test_parts_that_wait_for_its_other_steps_do_not_make_it_linger_ever_longer(sched):
    @workflow
    def child():
        context().receive("go")

    @job
    def release(number):
        child.send(number, "go")

    @workflow
    def parent():
        for number, each in enumerate([child.using(unique=number).enqueue() for number in range(100)]):
            release.enqueue(number)
            each.result()

    start = sched.now
    assert (parent.enqueue().wait().finished_at - start).total_seconds() < 60


def test_timeouts_do_not_make_it_linger(sched, steps):
    part = steps("part")

    @workflow
    def flow():
        parts = [part.using(delay=f"{hours}h").enqueue(hours) for hours in range(2, 11)]
        while True:
            with suppress(TimeoutError):
                return context().first(*parts, timeout="1m").result()

    start = sched.now
    assert (flow.enqueue().wait().finished_at - start).total_seconds() == pytest.approx(7200, abs=1)


def test_a_step_equals_no_other_handle_and_comparing_them_takes_no_wait(sched, steps):
    part = steps("part")
    other = part.enqueue(1)
    replays = []

    @workflow
    def flow():
        replays.append(1)
        step = part.enqueue(2)
        return [step == other, other == step, step != other, step in [other, step]]

    assert flow.enqueue().result() == [False, False, True, True]
    assert len(replays) == 1


def test_a_loop_over_first_calls_no_function_for_each_part_that_is_left(sched, steps):
    part = steps("part")

    @workflow
    def flow(count):
        left = part.enqueue_many([(n,) for n in range(count)])
        left[-1].result()
        left.reverse()
        calls, order = [], []
        sys.setprofile(lambda frame, event, arg: event == "call" and calls.append(1))
        try:
            while left:
                order.append(done := context().first(*left))
                left.remove(done)
        finally:
            sys.setprofile(None)
        assert [each.result() for each in order] == [*range(count)]
        return len(calls)

    assert flow.enqueue(200).result() <= 10 * flow.enqueue(20).result()
