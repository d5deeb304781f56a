"""The test's own process is the host."""

import asyncio
import os
from contextlib import asynccontextmanager

import psutil
import psycopg
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from sched_jobs import AsyncClient, Client, job
from sched_supervisor import CannotStart, Supervisor
from tests.harness import TIMEOUT, wait_until
from tests.postgres import PASSWORD


def test_clients_reach_the_supervisor_of_the_block_which_leaves_nothing_behind(host, monkeypatch):
    monkeypatch.setenv("SCHED_ADDRESS", "elsewhere")
    before = dict(os.environ)
    with Supervisor("jobs", workers=1, state="var", web=0):
        status = Client().status()
        assert status.ready
        assert psutil.Process(status.pid).ppid() == os.getpid()
        assert Client().enqueue("jobs.add", 1, 2).result() == 3
    assert host.processes() == []
    assert os.environ == before
    assert (host.folder / "var" / ".gitignore").exists()


def test_workers_import_from_the_path_of_the_host(host, monkeypatch):
    host.write("src/extra.py", "from sched_jobs import job\n@job\ndef here(): return 'found'")
    monkeypatch.syspath_prepend(host.folder / "src")
    with Supervisor("extra", workers=1):
        assert Client().enqueue("extra.here").result() == "found"


def test_entering_raises_the_cause_if_the_jobs_do_not_import(host):
    host.write("jobs.py", "import no_such_library")
    with pytest.raises(CannotStart, match=r"(?s)no_such_library.*jobs\.py"), Supervisor("jobs", workers=1):
        pytest.fail("the block ran")
    assert host.processes() == []
    assert "SCHED_STATE" not in os.environ


def test_entering_raises_the_cause_if_the_state_folder_cannot_be_made(host):
    with pytest.raises(CannotStart, match=r"jobs\.py"), Supervisor(state="jobs.py"):
        pytest.fail("the block ran")


def test_a_supervisor_that_is_killed_or_stopped_is_replaced_and_a_resume_stays(host):
    with Supervisor("jobs", workers=1, paused=True):
        assert Client().status().paused
        Client().resume()
        first = host.serving()
        run = host.hold()
        first.kill()
        second = host.serving(other_than=first.pid)
        host.release()
        assert run.wait().state == "succeeded"
        host.sched("reload")
        assert host.serving() == second
        host.sched("stop")
        host.serving(other_than=second.pid)
    assert host.processes() == []


def test_a_replacement_that_cannot_load_the_jobs_logs_why_and_is_tried_again(host, caplog):
    source = (host.folder / "jobs.py").read_text()
    with Supervisor("jobs", workers=1):
        first = host.serving()
        host.write("jobs.py", "import no_such_library")
        first.kill()
        wait_until(lambda: "no_such_library" in caplog.text)
        host.write("jobs.py", source)
        host.serving(other_than=first.pid)


def test_a_plain_supervisor_is_left_to_serve_until_it_goes(host):
    host.start("jobs", workers=1)
    with Supervisor("jobs", workers=1):
        assert Client().status().pid == host.pid
    with Supervisor("jobs", workers=1):
        assert host.stop() == 0
        assert host.serving().ppid() == os.getpid()


def test_entering_does_not_wait_for_the_jobs_of_a_supervisor_that_is_stopping(host):
    host.start("jobs", workers=1).hold()
    host.client.stop()
    with Supervisor("jobs", workers=1):
        assert Client().status().stopping


def test_a_cancelled_block_lets_its_jobs_finish_and_a_second_cancel_ends_them(host):
    async def serve():
        async with Supervisor("jobs", workers=1, grace="1h"):
            await asyncio.Event().wait()

    async def cancel_twice():
        task = asyncio.create_task(serve())
        await asyncio.to_thread(host.serving)
        run = await asyncio.to_thread(host.hold)
        task.cancel()
        await asyncio.to_thread(wait_until, lambda: host.client.status().stopping)
        assert (await AsyncClient().get(run.id).status()).state == "running"
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel_twice())
    assert host.processes() == []


def test_a_cancel_while_the_workers_boot_leaves_nothing_behind(host):
    host.write("jobs.py", "import time\nopen('booting', 'w').close()\ntime.sleep(3600)")

    async def cancel():
        task = asyncio.create_task(Supervisor("jobs", workers=1).__aenter__())
        await asyncio.to_thread(wait_until, (host.folder / "booting").exists)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    assert host.processes() == []


def test_leaving_ends_a_job_that_outlasts_the_grace(host):
    with Supervisor("jobs", workers=1, grace=0.1):
        host.hold()
    assert host.processes() == []
    assert host.lines("finished") == []


@pytest.fixture
def web_client(host):
    @asynccontextmanager
    async def lifespan(app):
        async with Supervisor("jobs"):
            yield

    with TestClient(FastAPI(lifespan=lifespan)) as client:
        yield client


def test_under_the_fixture_a_lifespan_starts_nothing_even_if_it_comes_first(host, web_client, sched):
    @job
    def greet():
        return "hello"

    assert greet.enqueue().result() == "hello"
    assert host.processes() == []
    assert not host.state.exists()


def test_on_postgres_a_second_container_stands_by_and_no_command_line_has_the_password(
    new_host, postgres_url
):
    other, host = new_host("other"), new_host()
    other.start("jobs", workers=1, env={"SCHED_STORE": postgres_url})
    with pytest.raises(CannotStart, match="absent"), Supervisor("absent", workers=1, store=postgres_url):
        pytest.fail("the block ran")
    with Supervisor("jobs", workers=1, store=postgres_url):
        assert Client().status().standby
        run = Client().using(delay="1h").enqueue("jobs.add", 1, 2)
        assert other.client.show(run.id).job == "jobs.add"
        assert PASSWORD not in str([process.cmdline() for process in host.processes()])
        other.stop()
        host.serving()
        assert Client().delete(run.id)
        assert Client().enqueue("jobs.add", 1, 2).result() == 3
    assert host.processes() == []


def test_on_postgres_an_enqueue_outlasts_the_database(host, postgres_url, postgres_server):
    with Supervisor("jobs", workers=1, store=postgres_url):
        postgres_server.stop(crash=True)
        run = Client().enqueue("jobs.add", 1, 2)
        postgres_server.start()
        assert run.result(TIMEOUT) == 3


def test_on_postgres_an_exit_takes_to_the_store_what_was_enqueued_after_the_last_supervisor(
    host, postgres_url
):
    host.start("jobs", workers=0, env={"SCHED_STORE": postgres_url})
    host.python("""
        import atexit, time, jobs
        from sched_jobs import Client
        from sched_supervisor import Supervisor
        from sched_supervisor.cli.options.connection import listens

        block = Supervisor("jobs", socket_group="no-such-group").__enter__()  # It cannot take over.
        atexit.register(block.__exit__)
        Client().stop()
        while listens(".sched"):
            time.sleep(0.01)
        jobs.add.enqueue(1, 2)
    """)
    with psycopg.connect(postgres_url) as connection:
        assert connection.execute("SELECT count(*) FROM sched.inbox").fetchall() == [(1,)]
