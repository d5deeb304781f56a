"""Every operation of Client and of AsyncClient, against the real engine on the virtual clock."""

import asyncio
from datetime import UTC, datetime, timedelta
from inspect import iscoroutine

import pytest

from sched_jobs import AsyncClient, Client, UnknownJob, UnknownRun, every, job
from sched_protocol.requests import CHUNK

pytestmark = pytest.mark.sched(raise_errors=False)
MANY = 2 * CHUNK + 1


class Awaited:
    """Gives an AsyncClient, or an AsyncRun, the manners of its blocking counterpart."""

    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        def call(*args, **kwargs):
            value = getattr(self._inner, name)(*args, **kwargs)
            if name in ("get", "using"):
                return Awaited(value)
            assert iscoroutine(value)
            return asyncio.run(value)

        return call


@pytest.fixture(params=["blocking", "asyncio"])
def client(request, sched):
    job(name="divide")(lambda a, b=1: a / b)
    job(name="mail", queue="mail")(lambda: None)
    return Client() if request.param == "blocking" else Awaited(AsyncClient())


def test_a_run_is_enqueued_by_name_and_found_by_its_id_as_text(client):
    run = client.using(priority=3).enqueue("divide", 6, b=3)
    assert client.get(f" {run.id} ").result(timeout=1) == 2
    status = client.show(run)
    assert (status.job, status.priority, status.args, status.kwargs) == ("divide", 3, (6,), {"b": 3})


@pytest.mark.parametrize("run_id", [999, "999", "nonsense", -1, 10**30])
@pytest.mark.parametrize("method", ["status", "result", "cancel"])
def test_an_id_that_is_not_in_the_history_raises(client, run_id, method):
    with pytest.raises(UnknownRun):
        getattr(client.get(run_id), method)()


def test_runs_are_listed_newest_first_across_pages(client, sched):
    ids = [run.id for run in client.enqueue_many("divide", [(1, n % 2) for n in range(MANY)])][::-1]
    sched.advance("1h")
    late = client.enqueue("mail")
    assert [run.id for run in client.runs(job="divide")] == ids
    assert [run.id for run in client.runs(state="failed")] == ids[::2]
    assert [run.id for run in client.runs(limit=CHUNK + 1, before=late)] == ids[: CHUNK + 1]
    assert [run.id for run in client.runs(queue="mail")] == [late.id]
    assert [run.id for run in client.runs(since=sched.now - timedelta(minutes=1))] == [late.id]
    assert len(client.runs(since="1d")) == MANY + 1
    assert client.runs(since=datetime(9999, 1, 1, tzinfo=UTC)) == []
    assert client.runs(limit=0) == []


def test_jobs_and_schedules_are_listed_across_pages(client):
    names = [f"job-{number:04}" for number in range(CHUNK + 1)]
    for name in names:
        job(every("1h"), name=name)(lambda: None)
    assert [info.name for info in client.jobs() if info.name.startswith("job-")] == names
    assert [schedule.job for schedule in client.schedules()] == names


def test_bulk_changes_cover_all_that_match_and_nothing_else(client, sched):
    runs = client.enqueue_many("divide", [(1,)] * MANY)
    bystander, counts = client.enqueue("mail"), []
    assert client.cancel(job="divide", dry_run=True) == MANY
    assert client.cancel(job="divide", state="queued", progress=counts.append) == MANY
    assert (counts[0], counts[-1]) == (CHUNK, MANY)
    assert client.retry(runs[1:], bystander) == MANY - 1
    assert client.delete(state="cancelled") == 1
    assert client.status().runs["queued"] == MANY
    assert client.delete([]) == 0


def test_a_bulk_change_must_say_what_it_is_for(client):
    client.enqueue("mail")
    with pytest.raises(ValueError, match="name the runs to delete"):
        client.delete(job=None)
    with pytest.raises(TypeError, match="Did you mean 'state'"):
        client.delete(job="mail", stat="failed")
    with pytest.raises(ValueError, match="state must be one of"):
        client.delete(state="done")
    with pytest.raises(TypeError, match="progress must be a function"):
        client.delete(job="mail", progress=True)
    assert len(client.runs()) == 1


def test_an_id_in_bytes_is_not_taken_for_the_runs_that_its_bytes_number(client):
    client.enqueue_many("divide", [(1,)] * 60)
    with pytest.raises(TypeError, match="not by b'12'"):
        client.delete(b"12")
    with pytest.raises(TypeError, match="not by b'12'"):
        client.using(after=b"12")
    assert len(client.runs()) == 60


def test_a_subscription_to_too_many_names_is_refused():
    with pytest.raises(ValueError, match="names takes 100 at most"):
        Client().events(names=map(str, range(101)))


def test_a_handle_retries_and_deletes_its_run(client):
    run = client.get(client.enqueue("divide", 1, 0))
    assert [run.retry(), run.wait().attempts, run.retry(), run.wait().attempts] == [False, 1, True, 2]
    assert run.delete()
    assert client.runs() == []


@pytest.mark.parametrize("scope", [{}, {"job": "mail"}, {"queue": "mail"}])
def test_a_pause_holds_runs_until_it_is_resumed_and_why_says_so(client, sched, scope):
    client.pause(**scope)
    client.enqueue("mail")
    assert sched.drain() == 0
    assert "paused" in " ".join(client.why("mail").holds)
    client.resume(**scope)
    assert sched.drain() == 1
    assert client.meters()["mail"].runs == {"succeeded": 1}


def test_the_next_slots_of_a_job_are_those_of_all_its_schedules(client, sched):
    client.schedule("divide", 1, every("2m"), args=(1,))
    client.schedule("divide", 2, every("5m"), args=(2,))
    assert [(slot - sched.now).total_seconds() / 60 for slot in client.next("divide", 4)] == [2, 4, 5, 6]
    assert client.unschedule("divide", 1)
    assert [schedule.name for schedule in client.schedules("divide")] == ["2"]
    with pytest.raises(UnknownJob):
        client.next("multiply")
