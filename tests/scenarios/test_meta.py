"""Metadata travels from the enqueue to each attempt."""

import psycopg
import pytest

from sched_jobs import InvalidRequest, context, job
from sched_protocol.requests import Declared, Enqueue, Options
from sched_protocol.values import pack_call

JOBS = """
    from sched_jobs import Retry, context, job

    @job(retry=Retry(2, backoff=0))
    def second_try(*_):
        assert context().attempt == 2
        return context().meta
"""
META = {"tenant": "7", "traceparent": "00-ab-cd-01", "näme": ""}


@pytest.fixture(params=["sqlite", "postgres"])
def flags(request):
    return ["--store", request.getfixturevalue("postgres_url")] if request.param == "postgres" else []


def test_it_outlives_a_restart_and_a_retry_and_stays_with_its_own_runs(supervisor, flags):
    client = supervisor.serve(JOBS, "--paused", *flags, workers=1).client
    marked = client.using(meta=META).enqueue_many("jobs.second_try", [(), (bytes(5000),)])
    plain = client.enqueue("jobs.second_try")

    supervisor.stop()
    supervisor.start("jobs", *flags).client.resume()

    assert [run.result(30) for run in (*marked, plain)] == [META, META, {}]
    assert [run.status().meta for run in (*marked, plain)] == [META, META, {}]
    assert "tenant=7" in supervisor.sched("show", str(marked[0].id)).stdout


def test_a_plain_call_has_none():
    assert context().meta == {}


@pytest.mark.parametrize(
    ("meta", "cause"),
    [
        ({"tenant": 7}, "text to text"),
        (["ab"], "text to text"),
        ({"": "x"}, "each name in meta"),
        ({"a": "\udc80"}, "lone surrogate"),
        ({"a": "x" * 2048}, "the limit is 2,048"),
    ],
)
def test_what_cannot_travel_is_refused_where_it_is_written(sched, meta, cause):
    with pytest.raises(ValueError, match=cause):
        sched.client.using(meta=meta)


@pytest.mark.parametrize(("runs", "size", "cause"), [(1, 2048, "2,048"), (40_000, 2000, "64 MiB")])
def test_the_supervisor_bounds_it_for_each_run_and_each_request(sched, runs, size, cause):
    job(name="note")(lambda: None)
    request = Enqueue("note", [pack_call((), {})] * runs, Declared(), Options(meta={"a": "x" * size}))

    with pytest.raises(InvalidRequest, match=cause):
        sched.client.request(request)
    assert sched.runs() == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"meta": {"a": "x" * 2000}}, "64 MiB"),
        ({"unique": "key"}, "unique key"),
        ({"after": range(1, 30)}, "after="),
    ],
)
def test_what_the_supervisor_would_refuse_is_refused_before_a_transaction_commits(
    sched, postgres_url, options, cause
):
    with psycopg.connect(postgres_url) as connection:
        with pytest.raises(InvalidRequest, match=cause):
            sched.client.using(connection=connection, **options).enqueue_many("note", [()] * 40_000)
        assert connection.execute("SELECT to_regclass('sched.inbox')").fetchone() == (None,)


def test_a_parent_that_is_named_many_times_counts_once_in_a_transaction(sched, postgres_url):
    job(name="note")(lambda: None)
    parent = sched.client.enqueue("note")

    with psycopg.connect(postgres_url) as connection:
        following = sched.client.using(connection=connection, after=[parent, parent.id] * 600)
        following.enqueue_many("note", [()] * 1000)

    assert len(sched.client.runs(state="queued")) == 1001
