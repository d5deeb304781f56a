"""A waiting workflow goes on under new code, or stops before it repeats an effect."""

from datetime import timedelta
from uuid import uuid4

import pytest
from pydantic import create_model

from sched_jobs import Cancelled, Diverged, RunFailed, context, job, workflow
from sched_jobs.workflows.keys import key_of
from sched_protocol.values import pack_call


@pytest.fixture
def deploy(sched):
    """The first call starts a run, and each lets it come as far as it can."""
    runs = []

    def deploy(function):
        flow = workflow(name="flow")(function)
        runs[:] = runs or [flow.enqueue()]
        sched.drain()
        return runs[0]

    return deploy


def go(run):
    run.send("go")
    return run.result()


def test_other_steps_can_be_added_removed_and_reordered(deploy, steps, calls):
    reserve, charge, notify, audit = map(steps, ("reserve", "charge", "notify", "audit"))
    deploy(lambda: [reserve(1), notify(1), charge(1), charge(2), context().receive("go")])
    run = deploy(lambda: [audit(1), charge(2), charge(1), reserve(1), context().receive("go")])
    assert go(run) == [1, 2, 1, 1, None]
    assert calls == ["reserve 1", "notify 1", "charge 1", "charge 2", "audit 1"]


def test_an_alias_covers_a_renamed_step(deploy, steps, calls):
    old = steps("bill")
    deploy(lambda: [old(1), context().receive("go")])
    new = steps("charge", aliases="bill")
    assert go(deploy(lambda: [new(1), context().receive("go"), new(1)])) == [1, None, 1]
    assert calls == ["bill 1", "charge 1"]


def test_arguments_that_differ_between_replays_charge_once_and_name_both_calls(sched, steps, calls):
    charge = steps("charge")

    @workflow(retry=5)
    def flow():
        charge(uuid4())

    with pytest.raises(RunFailed) as failure:
        flow.enqueue().result()
    [step] = failure.value.status.steps
    assert failure.value.raised(Diverged)
    assert (failure.value.status.attempts, len(calls)) == (1, 1)
    assert "now calls charge(UUID(" in failure.value.error
    assert f"no longer charge(UUID('{calls[0].split()[1]}')), run {step.id}" in failure.value.error


def test_a_diverged_run_commits_nothing_and_goes_on_once_the_code_is_mended(deploy, steps, calls):
    charge, notify = steps("charge"), steps("notify")
    deploy(lambda: [charge(1), context().receive("go")])
    run = deploy(lambda: [notify.enqueue(1), charge(2)])
    with pytest.raises(RunFailed, match=r"now calls charge\(2\), and no longer charge\(1\)"):
        go(run)
    deploy(lambda: [charge(1), context().receive("go"), charge(3)])
    assert run.retry()
    assert (run.result(), calls) == ([1, None, 3], ["charge 1", "charge 3"])


def test_a_flag_accepts_the_new_call_once(deploy, steps, calls):
    charge = steps("charge")
    deploy(lambda: [charge(1), context().receive("go")])
    run = deploy(lambda: [charge(2), context().receive("go"), charge(3), context().receive("go")])
    for retry in lambda: run.send("go"), run.retry:
        retry()
        assert "no longer charge(1)" in run.wait().error
    run.retry(accept_changes=True)
    deploy(lambda: [charge(2), context().receive("go"), charge(3), context().receive("go")])
    assert calls == ["charge 1", "charge 2", "charge 3"]
    with pytest.raises(RunFailed, match=r"no longer charge\(2\)"):
        go(deploy(lambda: [charge(4)]))


def test_a_new_recorded_value_does_not_take_an_old_ones_place(deploy):
    deploy(lambda: [context().record(lambda: str(1)), context().receive("go")])
    run = deploy(lambda: [context().record(lambda: int("2")), context().record(lambda: str(3))])
    assert go(run) == [2, "1"]


@pytest.mark.parametrize("change", ["length", "step before", "sleep removed"])
def test_a_sleep_that_is_over_is_neither_slept_again_nor_taken_for_a_later_one(sched, deploy, steps, change):
    first, second, added = map(steps, ("first", "second", "added"))

    def flow(change=None):
        first()
        if change == "step before":
            added()
        if change != "sleep removed":
            context().sleep("2d" if change == "length" else "1d")
        second()
        context().receive("go")
        context().sleep("1h")

    run = deploy(lambda: flow())
    sched.advance("1d")
    deploy(lambda: flow(change))
    began = sched.now
    go(run)
    assert (sched.now - began).total_seconds() == 3600


def test_a_workflow_that_has_become_a_job_does_not_run_its_steps_again(deploy, steps, calls):
    charge = steps("charge")
    run = deploy(lambda: [charge(1), context().receive("go")])
    job(name="flow")(lambda: charge(1))
    with pytest.raises(RunFailed, match="began as a @workflow"):
        go(run)
    assert calls == ["charge 1"]


def key(*args, **kwargs):
    return key_of(pack_call(args, kwargs), ["order", "note"])


def test_equal_arguments_have_one_key_however_they_are_written():
    assert key(7, "x") == key(7, note="x") == key(note="x", order=7)
    assert key(130) == key(order=130)
    assert key({"a": 1, "b": {(1, 2): 3, 4: 5}}) == key({"b": {4: 5, (1, 2): 3}, "a": 1})
    assert key({0, 8, 16}) == key({16, 8, 0})
    assert key(7, b=1, a=2) == key(7, a=2, b=1)


def test_other_arguments_have_other_keys():
    values = [7, "7", 7.5, [7], (7,), {7}, {7: 7}, [1, 2], [2, 1], "x" * 999, "x" * 998 + "y", None]
    assert len({*map(key, values), key(note=7), key()}) == len(values) + 2


@pytest.mark.parametrize("is_cleaning_up", [False, True])
def test_what_is_added_above_a_wait_does_not_take_its_cancel(sched, deploy, steps, calls, is_cleaning_up):
    charge, refund, audit = map(steps, ("charge", "refund", "audit"))

    def flow(is_new):
        charge()
        if is_new:
            audit(context().record(list))
            context().sleep("1d")
        try:
            context().receive("packed")
        except Cancelled:
            context().receive("go")
            refund()
            raise

    run = deploy(lambda: flow(False))
    if is_cleaning_up:
        run.cancel()
        sched.drain()
    deploy(lambda: flow(True))
    if not is_cleaning_up:
        run.cancel()
    run.send("go")
    sched.drain()
    assert (run.status().state, calls) == ("cancelled", ["charge None", "audit []", "refund None"])


@pytest.mark.parametrize("lengths", [["1m", "1d"], []])
def test_a_sleep_is_not_mixed_up_with_one_that_is_added_or_removed(sched, deploy, steps, lengths):
    first, second = steps("first"), steps("second")

    def flow(lengths):
        first()
        for length in lengths:
            context().sleep(length)
        second()
        context().receive("go")
        context().sleep("1d")

    run = deploy(lambda: flow(["1d"]))
    sched.advance("1d")
    deploy(lambda: flow(lengths))
    began = sched.now
    go(run)
    assert sched.now - began == timedelta(days=1)


def test_a_step_with_a_recorded_argument_can_be_added_above_another_record(deploy, steps):
    audit = steps("audit")
    deploy(lambda: [context().record(list), context().receive("go")])
    assert go(deploy(lambda: [audit(context().record(dict)), context().record(list)])) == [{}, []]


def test_a_model_can_gain_a_field_with_a_default(deploy, calls):
    def version(**fields):
        model = create_model("Order", number=(int, ...), **fields)

        @job(name="charge")
        def charge(order: model):
            calls.append(order.number)

        return lambda: [charge(model(number=1)), context().receive("go")]

    deploy(version())
    go(deploy(version(currency=(str, "EUR"))))
    assert calls == [1]
