"""PostgreSQL holds an enqueue's commit for as long as a test likes, and then lets it land or fail."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from sched_jobs import Client, Unreachable
from sched_protocol.inbox.postgres import SCHEMA
from sched_protocol.locations import INBOX
from sched_supervisor.store.postgres.session import DEPOSED
from tests.harness import TIMEOUT, wait_until
from tests.supervisor.server.steps import steps


class Hold:
    """Catches the next commit that adds a run, and has it execute `then` when it is let go."""

    def __init__(self, connection, then=""):
        self._run = connection.execute
        self._run(
            f"""CREATE SEQUENCE public.commits;
            CREATE FUNCTION public.hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF nextval('public.commits') = 1 THEN PERFORM pg_advisory_xact_lock(7); {then} END IF;
                RETURN NULL;
            END $$;
            CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON {SCHEMA}.runs INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION public.hold();
            SELECT pg_advisory_lock(7)"""
        )

    def await_commit(self):
        blocked = "SELECT 1 FROM pg_stat_activity WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))"
        wait_until(lambda: self._run(blocked).fetchone())

    def let_go(self):
        self._run("SELECT pg_advisory_unlock(7)")


@pytest.fixture
def leader(host, postgres_url):
    return host.start("jobs", "--store", postgres_url, workers=1)


@pytest.fixture
def meanwhile():
    with ThreadPoolExecutor() as threads:
        yield threads.submit


@pytest.fixture
def database(postgres_url, meanwhile):
    """It closes first, which frees whatever a failed test has left waiting."""
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.mark.parametrize("job", ["jobs.step", "jobs.async_step"])
def test_a_run_waits_for_its_commit_while_its_workers_event_loop_goes_on(leader, database, meanwhile, job):
    leader.client.enqueue("jobs.leave_a_heartbeat").result(TIMEOUT)
    hold = Hold(database)
    enqueued = meanwhile(leader.client.enqueue, job, 1)
    hold.await_commit()
    beats = len(leader.lines("beats"))
    wait_until(lambda: len(leader.lines("beats")) > beats + 20)
    assert not steps(leader)
    hold.let_go()
    assert enqueued.result().wait(TIMEOUT).attempts == 1
    assert steps(leader) == [1]


@pytest.mark.parametrize("code", ["40001", DEPOSED], ids=["it fails", "the lead is lost"])
def test_an_enqueue_whose_commit_does_not_land_is_sent_again_and_runs_once(leader, database, code):
    workers = leader.worker_pids()
    Hold(database, then=f"RAISE EXCEPTION USING errcode = '{code}';").let_go()
    assert leader.client.enqueue("jobs.async_step", 1).wait(TIMEOUT).attempts == 1
    assert steps(leader) == [1]
    assert leader.worker_pids() == workers


def test_only_an_enqueue_that_was_committing_when_the_database_went_may_have_landed(
    leader, database, postgres_server, meanwhile
):
    def may_have_landed():
        with pytest.raises(Unreachable) as caught:
            Client(str(leader.state), timeout=2).enqueue("jobs.step", 1)
        return caught.value.may_have_landed

    (leader.state / INBOX).unlink()  # A remote client has none either.
    hold = Hold(database)
    committing = meanwhile(may_have_landed)
    hold.await_commit()
    postgres_server.stop(crash=True)
    assert committing.result()
    leader.wait_for_log("Nothing can be recorded")
    assert not may_have_landed()
