import sys
import traceback
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from sched_jobs import Diverged, Fail, Retry, RetryAfter, RunFailed, context, daily, job, workflow

START = datetime(2025, 1, 1, tzinfo=UTC)
pytestmark = pytest.mark.sched(start=START)


@job
def echo(value):
    return value


@job
def decline(order=0):
    raise PermissionError("declined")


@workflow
def listen():
    return context().receive("packed")


@workflow
def careless():
    decline()


@pytest.mark.parametrize("timeout", [None, "800d"])
def test_a_wait_for_a_result_jumps_over_sleeps_timeouts_and_delayed_steps(sched, timeout):
    @workflow
    def child():
        context().sleep("365d")

    @workflow
    def patient():
        child()
        with pytest.raises(TimeoutError):
            context().receive("packed", timeout="3d")
        return echo.using(delay="30d").enqueue("done").result()

    assert patient.enqueue().result(timeout) == "done"
    assert sched.now == START + timedelta(days=398)


def test_a_timeout_ends_the_wait_at_its_own_time(sched):
    with pytest.raises(TimeoutError, match="after 10d, as it waits for the message 'packed'"):
        listen.enqueue().result("10d")
    assert sched.now == START + timedelta(days=10)


def test_a_wait_for_a_message_that_cannot_come_says_so_although_a_schedule_goes_on(sched):
    workflow(daily("12:00"), name="napper")(lambda: context().sleep("2d"))
    run = workflow(name="parent")(lambda: listen()).enqueue()
    with pytest.raises(TimeoutError, match=r"parent waits for run 2\. Run 2 .* the message 'packed'"):
        run.result()
    sched.client.get(2).send("packed", 7)
    assert run.result() == 7


def test_a_wait_lasts_until_another_workflow_sends_the_message(sched):
    @workflow
    def packer():
        context().sleep("5d")
        listen.send("order", "packed", 7)

    run = listen.using(unique="order").enqueue()
    packer.enqueue()
    assert run.result() == 7


def test_a_wait_gives_up_on_a_job_that_puts_itself_off_for_ever(sched):
    @job
    def reluctant():
        raise RetryAfter("1h")

    with pytest.raises(TimeoutError, match="reluctant is still queued"):
        reluctant.enqueue().result()


def test_a_workflow_counts_as_one_attempt_when_it_ends(sched):
    @workflow
    def slow():
        echo(1)
        context().sleep("1h")
        echo(2)

    slow.enqueue()
    assert [sched.drain(), sched.advance("1h")] == [1, 2]


def test_drain_does_not_wait_for_the_rest_of_a_fan_out(sched):
    @job
    def part(number):
        if number == 19 and context().attempt == 1:
            raise RetryAfter("1h")

    @workflow
    def most():
        for each in part.enqueue_many([(number,) for number in range(20)])[:19]:
            each.result()

    run = most.enqueue()
    sched.drain()
    assert (run.status().state, sched.now) == ("succeeded", START)


def test_failures_that_the_workflow_catches_are_not_raised(sched):
    @workflow
    def careful():
        try:
            return [part.result() for part in decline.enqueue_many([(1,), (2,), (3,)])]
        except RunFailed as failure:
            context().sleep("1h")
            raise Fail("refunded") from failure

    run = careful.enqueue()
    sched.drain()
    sched.check()
    sched.advance("1h")
    assert run.status().error == "refunded"


def test_a_step_that_fails_its_workflows_raises_its_own_exception_once(sched):
    workflow(name="parent")(lambda: careless()).enqueue()
    with pytest.raises(PermissionError, match="declined") as failure:
        sched.drain()
    assert traceback.extract_tb(failure.tb)[-1].name == "decline"
    assert "of the job parent" in failure.value.__notes__[-1]
    assert sched.drain() == 0


def test_the_result_of_a_failed_workflow_shows_the_traceback_of_its_step(sched):
    with pytest.raises(RunFailed, match=r'in decline\n +raise PermissionError\("declined"\)'):
        careless.enqueue().result()


@pytest.mark.parametrize("sleep", [0, "1h", "9d"], ids=["has ended", "ends later", "outlasts the test"])
def test_a_failed_step_that_nobody_waits_for_is_raised(sched, sleep):
    @workflow
    def forgetful():
        decline.enqueue()
        if sleep:
            context().sleep(sleep)

    forgetful.enqueue()
    with pytest.raises(PermissionError, match="declined"):  # noqa: PT012
        sched.advance("1d")
        assert sleep == "9d"
        sched.check()


def test_a_failed_step_that_the_workflows_retry_makes_up_for_is_not_raised(sched):
    @job
    def flaky():
        return 1 / (context().attempt - 1)

    run = workflow(name="stubborn", retry=Retry(attempts=2))(lambda: flaky()).enqueue()
    assert run.result() == 1


def test_a_divergence_fails_even_a_test_that_expects_a_failure(sched):
    run = workflow(name="random")(lambda: echo(uuid4())).enqueue()
    with pytest.raises(Diverged, match="now calls"):
        run.wait()


def test_what_a_workflow_prints_and_logs_appears_once(sched, capsys, caplog):
    @workflow
    def chatty():
        try:
            for number in range(3):
                print(number)
                sys.stderr.writelines([f"{number}\n"])
                context().log.info("%s", number)
                echo(number)
        finally:
            print("end")

    stdout = sys.stdout
    chatty.enqueue().result()
    assert capsys.readouterr() == ("0\n1\n2\nend\n", "0\n1\n2\n")
    assert caplog.messages == ["0", "1", "2"]
    assert sys.stdout is stdout
