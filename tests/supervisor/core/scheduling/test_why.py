"""What `why` and `health` say."""

import pytest

from sched_jobs import UnknownJob, every
from sched_protocol.jobs import JobSpec, Rate


def holds(rig):
    rig.work()
    return " ".join(rig.client.why("job").holds)


def test_a_job_that_nothing_holds_shows_its_next_and_recent_slots(rig):
    rig.boot(JobSpec("job", every(60)))
    rig.restart(after=200)
    why = rig.client.why("job")
    assert (why.holds, why.job.next_at.timestamp() - rig.origin) == ([], 240)
    assert [run.state for run in why.recent] == ["succeeded", "skipped"]


@pytest.mark.parametrize(
    ("scope", "remedy"),
    [({}, "`sched resume`"), ({"job": "job"}, "`sched resume job`"), ({"queue": "mail"}, "--queue mail`")],
)
def test_a_pause_comes_with_the_command_that_lifts_it(rig, scope, remedy):
    rig.boot(JobSpec("job", queue="mail"))
    rig.client.enqueue("job")
    rig.client.pause(**scope)
    assert remedy in holds(rig)
    assert rig.client.health() == []


def test_the_command_can_be_pasted_whatever_the_name(rig):
    rig.boot(JobSpec("job", queue="it's; late"))
    rig.client.pause(queue="it's; late")
    assert """--queue 'it'"'"'s; late'`""" in holds(rig)


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ({"concurrency": 1}, "concurrency limit of 1 for key a"),
        ({"rate": Rate(1, 60)}, "rate limit of 1 in 1m"),
    ],
)
def test_a_limit_is_named(rig, limit, text):
    rig.slow = {"job"}
    rig.boot(JobSpec("job", **limit))
    rig.client.using(limit_key="a").enqueue_many("job", [(), ()])
    assert text in holds(rig)


def test_delays_and_dependencies_are_counted(rig):
    rig.boot(JobSpec("job"))
    first = rig.client.using(delay="1h").enqueue("job")
    rig.client.using(after=first).enqueue_many("job", [(), ()])
    assert "1 run queued for later" in holds(rig)
    assert "2 runs waiting" in holds(rig)


def test_a_missing_worker_is_told_from_missing_code(rig):
    rig.boot(JobSpec("job"))
    rig.engine.pool.offer([])
    rig.client.enqueue("job")
    assert "serves queue default" in holds(rig)
    rig.reload()
    assert "not in the code" in holds(rig)


def test_an_unknown_job_gets_a_suggestion(rig):
    rig.boot(JobSpec("app.backup"))
    with pytest.raises(UnknownJob, match=r"app\.backup"):
        rig.client.why("backup")


@pytest.mark.parametrize(
    ("spec", "healthy_for", "hung_after"),
    [
        (JobSpec("job", every("1d", run_at_start=True)), "23h", "1h"),
        (JobSpec("job", every(10, run_at_start=True, after_finish=True)), "59m", "2m"),
    ],
)
def test_a_hang_shows_also_where_few_slots_or_none_are_skipped(rig, spec, healthy_for, hung_after):
    rig.slow = {"job"}
    rig.boot(spec)
    rig.advance(healthy_for)
    assert rig.client.health() == []
    rig.advance(hung_after)
    assert [problem.kind for problem in rig.client.health()] == ["hung"]


def test_a_job_with_a_timeout_is_not_called_hung(rig):
    rig.slow = {"job"}
    rig.boot(JobSpec("job", every(10), timeout=600))
    rig.advance(100)
    assert rig.client.health() == []
    assert "skip 9 of its slots" in holds(rig)


@pytest.mark.parametrize(("missed", "status"), [("latest", "the latest will run"), ("skip", "none will run")])
def test_a_pause_says_what_will_become_of_the_slots_that_it_has_cost(rig, missed, status):
    rig.boot(JobSpec("job", every(10), missed=missed))
    rig.client.pause()
    assert "Slots have passed" not in holds(rig)
    rig.advance(25)
    assert f"Slots have passed in the pause. When it ends, {status}" in holds(rig)
