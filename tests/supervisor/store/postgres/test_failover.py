"""Real supervisors on a real PostgreSQL, judged by what their jobs leave behind."""

import os
import signal
import time
from itertools import pairwise

import psycopg
import pytest

from tests.harness import wait_until
from tests.postgres import PASSWORD

JOBS = """
    import os
    from sched_jobs import context, every, job

    def note(name, text):
        with open(os.path.join(os.environ["NOTES"], name), "a") as file:
            print(text, file=file)

    @job(schedule=every(0.2), overlap="allow", missed="all", on_crash="fail")
    def tick():
        note("slots", f"{context().scheduled_for.timestamp()} {os.path.basename(os.getcwd())}")

    @job
    def send(text):
        note("sent", text)
        return text
"""


@pytest.fixture
def notes(new_supervisor, tmp_path):
    return new_supervisor(tmp_path).lines


@pytest.fixture
def start(new_supervisor, postgres_url, tmp_path):
    def start(standby=False):
        supervisor = new_supervisor()
        options = {"workers": 1, "env": {"NOTES": str(tmp_path)}, "wait": not standby}
        supervisor.serve(JOBS, "--store", postgres_url, **options)
        if standby:
            supervisor.wait_for_log("Standing by")
        return supervisor

    return start


def wait_for_slots(notes, *supervisors, count=1):
    """Until these supervisors have run this many more. Returns the one that ran the last."""
    by_name, seen = {each.folder.name: each for each in supervisors}, len(notes("slots"))

    def hosts():
        return [host for _, host in map(str.split, notes("slots")[seen:]) if host in by_name]

    wait_until(lambda: len(hosts()) >= count, what="slots")
    return by_name[hosts()[-1]]


def assert_one_run_a_slot(notes, leader):
    ran = [line.split()[0] for line in notes("slots")]
    assert len(ran) == len(set(ran))
    slots = sorted(run.scheduled_for.timestamp() for run in leader.client.runs(job="jobs.tick", limit=500))
    assert {round(later - earlier, 3) for earlier, later in pairwise(slots)} == {0.2}


def test_three_supervisors_on_one_host_make_one_run_a_slot_through_two_kills(start, notes):
    leader, *standbys = start(), start(standby=True), start(standby=True)
    while standbys:
        wait_for_slots(notes, leader, count=5)
        assert all("Ready" not in standby.log for standby in standbys)
        killed_at = time.monotonic()
        leader.kill()
        leader = wait_for_slots(notes, *standbys)
        assert time.monotonic() - killed_at < 2
        standbys.remove(leader)
    assert_one_run_a_slot(notes, leader)


def test_a_frozen_leader_is_replaced_and_stands_by_when_it_wakes(start, notes):
    frozen, standby = start(), start(standby=True)
    wait_for_slots(notes, frozen)
    frozen_at = time.monotonic()
    os.kill(frozen.pid, signal.SIGSTOP)
    wait_for_slots(notes, standby)
    assert time.monotonic() - frozen_at < 15
    os.kill(frozen.pid, signal.SIGCONT)
    frozen.wait_for_log("Standing by")
    wait_for_slots(notes, standby, count=3)
    assert standby.stop() == 0
    wait_for_slots(notes, frozen)
    assert_one_run_a_slot(notes, frozen)


def test_a_database_restart_loses_no_slot_and_no_enqueue(start, notes, postgres_server):
    leader = start()
    wait_for_slots(notes, leader)
    postgres_server.stop(crash=True)
    leader.wait_for_log("Lost the connection")
    postgres_server.start()
    assert leader.client.enqueue("jobs.send", "after").result(60) == "after"
    wait_for_slots(notes, leader, count=3)
    assert_one_run_a_slot(notes, leader)
    assert PASSWORD not in leader.log + leader.sched("status").stdout


def test_an_enqueue_in_a_transaction_runs_only_if_that_commits_even_with_no_supervisor_up(
    start, notes, postgres_url
):
    leader = start()
    application = f"""
        import jobs, psycopg
        with psycopg.connect({postgres_url!r}) as connection:
            jobs.send.using(connection=connection).enqueue("rolled back")
            connection.rollback()
            jobs.send.using(connection=connection).enqueue(%r)
    """
    leader.python(application % "while up")
    wait_until(lambda: notes("sent"))
    leader.stop()
    leader.python(application % "while down")
    leader.restart()
    wait_until(lambda: len(notes("sent")) > 1)
    assert notes("sent") == ["while up", "while down"]
    with psycopg.connect(postgres_url) as connection:
        assert connection.execute("SELECT * FROM sched.inbox").fetchall() == []


def test_a_refused_enqueue_in_a_transaction_is_kept(start, notes, postgres_url):
    leader = start()
    leader.python(f"""
        import jobs, psycopg
        with psycopg.connect({postgres_url!r}) as connection:
            jobs.send.using(connection=connection, queue="𝄞" * 200, limit_key="𝄞" * 500).enqueue("long")
            jobs.send.using(connection=connection, after=[987654]).enqueue("orphan")
    """)
    (run,) = wait_until(lambda: list(leader.client.runs(job="jobs.send")))
    assert (run.state, run.error) == ("cancelled", "after= names run 987654, which is not in the history")
    leader.sched("retry", run.id)
    assert wait_until(lambda: notes("sent")) == ["orphan"]
    with psycopg.connect(postgres_url) as connection:
        ((refusal,),) = connection.execute("SELECT refusal FROM sched.inbox").fetchall()
    assert "PostgreSQL can index" in refusal


def test_a_migrated_store_goes_on_where_it_stopped(supervisor, postgres_url, tmp_path):
    supervisor.serve(JOBS, workers=1, env={"NOTES": str(tmp_path)})
    done = supervisor.client.enqueue("jobs.send", "before")
    done.wait(60)
    supervisor.sched("pause", "jobs.send")
    queued = supervisor.client.enqueue("jobs.send", "after")
    assert "already running" in supervisor.sched("migrate", postgres_url, check=False).stderr
    supervisor.stop()
    supervisor.sched("migrate", postgres_url)
    supervisor.start("jobs", "--store", postgres_url, workers=1)
    assert (done.result(), queued.status().state) == ("before", "queued")
    supervisor.sched("resume", "jobs.send")
    assert queued.result(60) == "after"
    assert_one_run_a_slot(supervisor.lines, supervisor)
