"""An attempt ends as what the job did or raised says, and `on_failure` follows a failure for good."""

import asyncio
import contextlib
import functools
import sys

import click
import pytest

from sched_jobs import Fail, Retry, RetryAfter, around_run, context, every, job

pytestmark = pytest.mark.sched(raise_errors=False)


def endings(run):
    return [attempt.ending for attempt in run.wait().history]


def traced(function):
    return functools.wraps(function)(lambda *args: function(*args))


@pytest.mark.parametrize(
    ("code", "state"), [(0, "succeeded"), (None, "succeeded"), (1, "failed"), ("", "failed")]
)
def test_an_exit_means_what_it_means_in_a_script_and_hooks_see_no_error_in_a_clean_one(sched, code, state):
    seen = []

    @around_run
    def transaction():
        yield
        seen.append("committed")

    async def awaits():
        sys.exit(code)

    for number, function in enumerate([lambda: sys.exit(code), awaits, traced(awaits)]):
        assert job(name=f"exits {number}")(function).enqueue().wait().state == state
    assert len(seen) == (3 if state == "succeeded" else 0)


def test_a_click_command_succeeds(sched):
    command = click.Command("greet", callback=lambda: None)

    assert endings(job(name="cli")(lambda: command.main([])).enqueue()) == ["succeeded"]


def test_a_hook_that_exits_before_the_job_is_called_makes_no_success(sched):
    around_run(lambda: sys.exit(0))

    assert endings(job(name="spared")(lambda: None).enqueue()) == ["raised"]


def yields():
    yield


async def yields_async():
    yield


async def awaits():
    pass


def forgetful(function):
    def wrapper():
        function()

    return wrapper


@pytest.mark.filterwarnings("ignore:coroutine 'awaits' was never awaited")
@pytest.mark.parametrize(
    "function",
    [traced(yields), traced(yields_async), contextlib.contextmanager(yields), forgetful(forgetful(awaits))],
)
def test_a_job_whose_body_never_ran_fails_for_good(sched, function):
    status = job(name="hidden", retry=3)(function).enqueue().wait()

    assert (status.state, status.attempts) == ("failed", 1)
    assert status.error.startswith("none of ")


def test_a_job_that_has_run_and_returns_some_generator_only_loses_its_result(sched):
    status = job(name="lazy")(lambda: yields()).enqueue().wait()

    assert (status.state, "cannot carry" in status.error) == ("succeeded", True)


def test_a_decorator_that_runs_the_generator_makes_a_good_job(sched):
    consumed = functools.wraps(yields)(lambda: list(yields()))

    assert job(name="consumed")(consumed).enqueue().result() == [None]


@pytest.mark.parametrize(
    ("members", "expected", "error"),
    [
        ([Fail("never")], ["gave_up"], "never"),
        ([ConnectionError(), RetryAfter(1), Fail("never")], ["gave_up"], "never"),
        ([ConnectionError("down")], ["raised", "succeeded"], "ConnectionError: down"),
        (
            [ExceptionGroup("inner", [ConnectionError("down")])],
            ["raised", "succeeded"],
            "ConnectionError: down",
        ),
        ([ConnectionError(), ValueError("bug")], ["raised"], "ValueError: bug, in the group"),
        ([RetryAfter(1), ConnectionError()], ["raised", "succeeded"], "ConnectionError"),
        ([RetryAfter(1), RetryAfter(5)], ["deferred", "succeeded"], "asked to run again after 5s"),
    ],
)
def test_a_task_groups_exception_acts_as_its_members_do(sched, members, expected, error):
    async def part(member):
        if context().attempt == 1:
            raise member

    @job(retry=Retry(3, on=ConnectionError))
    async def grouped():
        async with asyncio.TaskGroup() as group:
            for member in members:
                group.create_task(part(member))

    run = grouped.enqueue()

    assert endings(run) == expected
    assert run.status().history[0].error.startswith(error)


def test_retry_on_may_name_the_group_itself(sched):
    @job(retry=Retry(2, on=ExceptionGroup))
    def grouped():
        raise ExceptionGroup("all", [ValueError()])

    assert endings(grouped.enqueue()) == ["raised", "raised"]


def test_the_last_attempt_knows_it_whatever_was_deferred_and_after_a_retry_by_hand(sched):
    seen = []

    @job(retry=2)
    def flaky():
        seen.append(context().is_last_attempt)
        raise RetryAfter(1) if context().attempt == 1 else ValueError

    run = flaky.enqueue()
    run.wait()
    run.retry()
    run.wait()

    assert seen == [False, False, True, False, True]
    assert (context().is_last_attempt, context().args, context().kwargs) == (True, (), {})


def test_on_failure_fires_once_for_each_failure_for_good_and_for_nothing_else(sched):
    told = []

    @job(queue="mail")
    def apologise(run_id):
        told.append((sched.client.show(run_id).args, context().meta))

    @job(retry=2, on_failure=apologise)
    def ship(fails):
        if fails:
            raise ValueError

    failed = ship.using(meta={"tenant": "7"}).enqueue(True)
    ship.using(after=failed).enqueue(False)
    ship.using(delay="1m").enqueue(True).cancel()
    ship.enqueue(False)
    sched.advance("1h")

    assert told == [((True,), {"tenant": "7"})]
    assert [run.queue for run in sched.runs(apologise)] == ["mail"]
    failed.retry()
    sched.advance("1h")
    assert len(told) == 2


def test_on_failure_fires_for_a_slot_whose_retry_the_next_slot_replaces(sched):
    apologise = job(name="apologise")(lambda run_id: run_id)
    job(every("1m"), name="sync", retry=Retry(2, "1h"), on_failure=apologise)(lambda: 1 / 0)

    sched.advance("2m")

    assert [run.result for run in sched.runs(apologise)] == [sched.runs("sync")[0].id]


def test_on_failure_must_be_another_job_that_takes_a_run_id():
    with pytest.raises(ValueError, match="with @job on it"):
        job(on_failure=print)
    with pytest.raises(ValueError, match="called with the id"):
        job(on_failure=job(name="deaf")(lambda: None))
    with pytest.raises(ValueError, match="another job"):
        job(name="same", on_failure=job(name="same")(lambda run_id: None))(lambda: None)
