"""Debounced and expiring runs, through a real outage and a real failover, from Python and from `sched`."""

import psycopg
import pytest

from sched_jobs import transport
from sched_jobs.define.job import make_job
from tests.harness import TIMEOUT, wait_until

JOBS = """
    from sched_jobs import job

    @job({})
    def note(text):
        with open("notes", "a") as file:
            file.write(f"{{text}}\\n")
        return text
"""

note = make_job(lambda text: text, {"name": "jobs.note"})
renamed = make_job(lambda text: text, {"name": "jobs.write", "aliases": ("jobs.note",)})


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_what_waited_in_the_inbox_is_debounced_expired_and_found(supervisor, request, kind):
    store = ["--store", request.getfixturevalue("postgres_url")] if kind == "postgres" else []
    supervisor.serve(JOBS.format(""), *store, workers=1).client.pause()
    with transport.use(transport.to(str(supervisor.state), TIMEOUT)):
        first = note.using(unique="k", debounce="1s").enqueue("sent")
        assert renamed.find("k") == first
        supervisor.kill()
        burst = [note.using(unique="k", debounce="1s").enqueue(f"left {number}") for number in range(40)]
        late = note.using(unique="late", expires="1ms").enqueue("late")
        supervisor.write("jobs.py", JOBS.format('name="jobs.write", aliases=["jobs.note"]'))
        supervisor.restart(wait=False)

        assert note.find("late") == late
        wait_until(lambda: supervisor.client.status().ready)
        supervisor.client.resume()
        assert renamed.find("k").result(TIMEOUT) == "left 39"
        assert burst[-1] == note.find("k") == first
        assert late.status().reason == "expired"
    assert supervisor.lines("notes") == ["left 39"]


def test_a_standby_goes_on_with_the_leaders_debouncing_and_expiries(new_supervisor, postgres_url):
    old = new_supervisor().serve(JOBS.format(""), "--store", postgres_url, workers=1)
    new = new_supervisor().serve(JOBS.format(""), "--store", postgres_url, workers=1, wait=False)
    flags = "--unique", "k", "--limit-key", "tenant-7"
    run = old.json(
        "run", "jobs.note", '"first"', *flags, "--debounce", "1h", "--expires", "2099-01-01T00:00Z"
    )
    assert (run["unique"], run["limit_key"], run["expires_at"][:4]) == ("k", "tenant-7", "2099")
    late = old.client.using(delay="1h", expires="2s").enqueue("jobs.note", "late").id
    old.kill()
    wait_until(lambda: new.client.status().ready, what="the standby to lead")

    assert "is debounced" in new.sched("why", "jobs.note").stdout
    assert "tenant-7" in new.sched("show", new.sched("find", "jobs.note", "k").stdout.strip()).stdout
    new.sched("run", "jobs.note", '"last"', *flags, "--debounce", "1ms", "--debounce-max", "1s", "--wait")
    assert new.client.get(late).wait(TIMEOUT).reason == "expired"
    assert [each["id"] for each in new.json("runs", "--limit-key", "tenant-7")] == [run["id"]]
    assert new.lines("notes") == ["last"]


def test_a_transactions_enqueues_join_and_are_found_once_it_has_committed(supervisor, postgres_url):
    client = supervisor.serve(JOBS.format(""), "--store", postgres_url, workers=1).client
    quiet = client.using(unique="k", debounce="1h")
    with psycopg.connect(postgres_url) as slow, psycopg.connect(postgres_url) as quick:
        quiet.using(connection=slow).enqueue("jobs.note", "overtaken")
        for text in "first", "last":
            quiet.using(connection=quick).enqueue("jobs.note", text)
        assert client.find("jobs.note", "k") is None
        for connection in quick, slow:
            connection.commit()
            assert client.find("jobs.note", "k").status().args == ("last",)
    assert len(client.runs()) == 1
