"""No retry runs a step that a clean-up has made up for, or that a cancel has stopped."""

from contextlib import suppress

import pytest

from sched_jobs import Cancelled, Fail, RetryAfter, RunFailed, context, workflow


@pytest.fixture
def step(steps):
    return steps("step")


@pytest.fixture
def mend(sched, calls, broken):
    """Lets the run come as far as it can at once, and then mends the steps and forgets their calls."""

    def mend(run):
        sched.drain()
        broken.clear()
        calls.clear()
        return run

    return mend


@pytest.mark.parametrize("has_looked", [True, False])
def test_fail_is_final_whatever_the_clean_up_has_looked_at(sched, step, calls, broken, mend, has_looked):
    @workflow
    def flow():
        parts = step.enqueue_many([("a",), ("b",)])
        step("refund")
        raise Fail(str([part.wait().state for part in parts if has_looked]))

    broken |= {"a", "b"}
    assert mend(flow.enqueue()).retry()
    sched.drain()
    assert calls == []


def test_a_clean_up_outside_an_except_is_retried_without_the_other_parts(step, calls, broken, mend):
    @workflow(retry=2)
    def flow():
        if not all(part.wait().state == "succeeded" for part in step.enqueue_many([("a",), ("b",)])):
            step("refund")

    broken |= {"a", "b", "refund"}
    mend(flow.enqueue()).result()
    assert calls == ["step refund"]


def test_a_handled_timeout_stays_and_keeps_no_part_from_its_retry(sched, step, calls, broken, mend):
    @workflow
    def flow():
        parts = step.enqueue_many([("a",), ("b",)])
        with suppress(TimeoutError):
            context().receive("objection", "7d")
        return [part.result() for part in parts]

    broken |= {"a", "b"}
    run = mend(flow.enqueue())
    run.wait()
    run.retry()
    sched.drain()
    assert run.status().result == ["a", "b"]


@pytest.mark.parametrize("is_raced", [False, True])
def test_a_reminder_that_a_finally_cancels_never_fires(sched, step, calls, broken, mend, is_raced):
    @workflow(retry=2)
    def flow():
        reminder = step.using(delay="1d").enqueue("remind")
        try:
            step("pay")
            if is_raced:
                context().first(reminder, step.using(delay="1h").enqueue("confirm"))
        finally:
            reminder.cancel()

    broken.add("pay")
    run = mend(flow.enqueue())
    sched.advance("2d")
    assert (run.status().state, calls) == ("succeeded", ["step pay", *["step confirm"] * is_raced])


def test_the_clean_up_of_a_cancel_sees_a_failed_step_and_does_not_run_it(step, calls, broken, mend):
    @workflow(retry=3)
    def flow():
        shipping = step.enqueue("ship")
        try:
            shipping.result()
        except Cancelled:
            return shipping.wait().state

    broken.add("ship")
    run = mend(flow.enqueue())
    run.cancel()
    assert (run.result(), calls) == ("failed", [])


def test_a_parents_retry_option_does_not_resume_a_child_that_was_cancelled(sched, step, calls, mend):
    @workflow
    def child():
        step.using(delay="1h").enqueue("ship").result()

    @workflow(retry=2)
    def parent():
        child()

    run = mend(parent.enqueue())
    sched.client.cancel(run.status().steps)
    assert (run.wait().state, calls) == ("failed", [])


def test_the_clean_up_after_a_bug_is_no_divergence_once_that_is_mended(step, calls, broken, mend):
    @workflow
    def flow():
        try:
            assert not broken
        except Exception:
            step("sorry")
            raise
        return step("done")

    broken.add("the code")
    run = mend(flow.enqueue())
    run.retry()
    assert run.result() == "done"


def test_retry_after_takes_up_the_step_that_caused_it(step, broken, mend):
    @workflow
    def flow():
        try:
            return step("charge")
        except RunFailed as failure:
            raise RetryAfter("1m") from failure

    broken.add("charge")
    assert mend(flow.enqueue()).result("1h") == "charge"
