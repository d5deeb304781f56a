"""Debouncing, expiry, `find` and a tenant's filters, as an application's tests meet them."""

import asyncio
from dataclasses import dataclass
from datetime import datetime, timedelta

import pytest

from sched_jobs import AsyncClient, InvalidRequest, RunFailed, every, job
from sched_supervisor.engine import state


@dataclass
class Page:
    number: int


@pytest.fixture
def render():
    @job(name="render", aliases=["draw"])
    def render(number: int) -> Page:
        return Page(number)

    return render


def test_a_burst_makes_one_run_with_the_last_arguments(sched, render):
    runs = []
    for number in range(3):
        runs.append(render.using(unique=7, debounce="5s").enqueue(number))
        assert sched.advance("4s") == 0

    assert sched.advance("1s") == 1
    assert [run.result() for run in runs] == [Page(2)] * 3


@pytest.mark.parametrize(("longest", "runs"), [(None, 2), ("20s", 5)])
def test_calls_that_never_go_quiet_run_at_the_longest_wait(sched, render, longest, runs):
    for number in range(100):
        render.using(unique=7, debounce="5s", debounce_max=longest).enqueue(number)
        sched.advance("1s")
    assert len(sched.runs(render, state="succeeded")) == runs


@pytest.mark.parametrize("as_datetime", [False, True])
def test_the_result_of_an_expired_run_says_why_there_is_none(sched, render, as_datetime):
    expiry = sched.now + timedelta(minutes=10)
    sched.client.pause()
    run = render.using(expires=expiry if as_datetime else "10m").enqueue(1)

    with pytest.raises(RunFailed, match="was cancelled: it expired before it could start"):
        run.result()
    assert run.status().finished_at == run.status().expires_at == expiry


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"debounce": "5s"}, "give unique too"),
        ({"unique": "k", "debounce_max": "5s"}, "give debounce too"),
        ({"unique": "k", "debounce": "5s", "debounce_max": "1s"}, "cannot be shorter"),
        ({"unique": "k", "debounce": 0}, "debounce must be longer than zero"),
        ({"unique": "k", "debounce": "5s", "delay": "1s"}, "debounce or delay"),
        ({"unique": "k", "debounce": "5s", "unique_for": "1h"}, "debounce or unique_for"),
        ({"expires": "soon"}, "expires must be seconds"),
        ({"expires": datetime(2030, 1, 1)}, "expires is a naive datetime"),
    ],
)
def test_options_that_make_no_sense_are_refused_where_they_are_written(render, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        render.using(**options)


def test_find_gives_the_newest_run_with_the_key_that_is_still_in_the_history(sched, render):
    assert render.find(7) is None
    older = render.using(unique=7).enqueue(1)
    sched.drain()
    newer = render.using(unique=7).enqueue(2)
    render.using(unique=8).enqueue(3)

    assert render.find(7).result() == Page(2)
    assert sched.client.find("render", "7") == sched.client.find("draw", 7) == newer
    newer.delete()
    assert render.find(7) == older
    older.delete()
    assert render.find(7) is sched.client.find("render", 7) is sched.client.find("unknown", 7) is None


def test_find_has_an_asyncio_form(sched, render):
    async def main():
        run = await render.using(unique=7).aenqueue(1)
        assert await AsyncClient().find("render", 7) == run
        assert await render.afind(8) is await AsyncClient().find("render", 8) is None
        return await (await render.afind(7)).result()

    assert asyncio.run(main()) == Page(1)


def test_a_job_can_read_the_result_of_a_run_that_it_finds(sched, render):
    @job
    def read(key):
        return render.find(key).result().number

    render.using(unique=7).enqueue(5).result()
    assert read.enqueue(7).result() == 5


def test_one_tenants_runs_are_listed_and_changed(sched, render):
    client = sched.client
    ours = render.using(limit_key=7).enqueue_many([(number,) for number in range(600)])
    others = [render.using(limit_key=70).enqueue(1), render.enqueue(1)]

    assert [run.id for run in client.runs(limit_key=7)] == [run.id for run in reversed(ours)]
    assert client.cancel(limit_key="7") == client.retry(limit_key=7, job="render") == 600
    assert client.delete(limit_key=7, state="failed") == 0
    assert client.delete(limit_key=7) == 600
    assert [(run.id, run.limit_key) for run in sched.runs()] == [(others[0].id, "70"), (others[1].id, None)]


def test_one_schedules_runs_are_listed_and_changed(sched, render):
    @job(every("1m"))
    def tick():
        pass

    for tenant in 7, 8:
        render.schedule(tenant, every("1m"), args=(tenant,))
    render.enqueue(7)
    sched.advance("2m")

    assert [(run.schedule, run.args) for run in sched.runs(schedule=7)] == [("7", (7,))] * 2
    assert [run.job for run in sched.runs(schedule="")] == [tick.name] * 2
    assert sched.runs(render, schedule="") == []
    assert sched.client.delete(schedule="8") == 2


def test_a_supervisor_that_would_ignore_the_filter_is_not_asked_for_runs(sched, render, monkeypatch):
    run = render.enqueue(1)
    monkeypatch.setattr(state, "REVISION", 1)
    for ask in sched.client.cancel, sched.client.runs:
        with pytest.raises(InvalidRequest, match="too old"):
            ask(limit_key=7)
    for ask in sched.client.failures, sched.client.schedules:
        with pytest.raises(InvalidRequest, match="too old"):
            ask(search=7)
    assert run.status().state == "queued"


@pytest.mark.parametrize("name", ["limit_key", "schedule"])
def test_a_tenant_that_is_none_does_not_stand_for_every_tenant_in_a_change(sched, render, name):
    run = render.using(limit_key=7).enqueue(1)
    for change in sched.client.cancel, sched.client.retry, sched.client.delete:
        with pytest.raises(ValueError, match=f"{name}=None would .* every tenant"):
            change(job="render", **{name: None})
    assert run.status().state == "queued"


def test_a_schedules_runs_expire_by_their_slots(sched, render):
    start = sched.now
    render.using(expires="10s").schedule(7, every("1m"), args=(7,))
    with pytest.raises(ValueError, match="must be a duration"):
        render.using(expires=start).schedule(7, every("1m"), args=(7,))
    sched.client.pause("render")
    sched.advance("90s")
    sched.client.resume("render")
    sched.advance("30s")

    assert [(run.state, run.reason, (run.expires_at - start).seconds) for run in sched.runs(schedule=7)] == [
        ("cancelled", "expired", 70),
        ("succeeded", None, 130),
    ]
