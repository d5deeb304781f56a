"""The workers of real web servers are the hosts."""

import os
import signal
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.harness import TIMEOUT, wait_until

ASGI = """
import os
from contextlib import asynccontextmanager
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from sched_jobs import job
from sched_supervisor import Supervisor

@job
def double(number):
    return 2 * number

@asynccontextmanager
async def lifespan(app):
    async with Supervisor("shop", "jobs", workers=1, grace="1h"):
        with open("entered", "a") as file:
            print(os.getpid(), file=file)
        yield

def answer(request):
    return JSONResponse(double.enqueue(21).result())

app = Starlette(routes=[Route("/", answer)], lifespan=lifespan)
"""

WSGI = """
import atexit
from contextlib import ExitStack
from sched_jobs import job
from sched_supervisor import Supervisor

@job
def double(number):
    return 2 * number

stack = ExitStack()
stack.enter_context(Supervisor("shop", workers=1))
atexit.register(stack.close)

def app(environ, start_response):
    start_response("200 OK", [])
    return [b"%d" % double.enqueue(21).result()]
"""

UVICORN = "-m", "uvicorn", "shop:app", "--uds", "http.sock"
GUNICORN = "-m", "gunicorn", "shop:app", "--bind", "unix:http.sock", "--no-control-socket"


def get():
    def attempt():
        transport = httpx.HTTPTransport(uds="http.sock")
        with suppress(httpx.ConnectError), httpx.Client(transport=transport, timeout=TIMEOUT) as client:
            return client.get("http://shop/").json()

    return wait_until(attempt)


def supervisors(host):
    found = []
    for process in host.processes():
        with suppress(psutil.NoSuchProcess):
            if "sched_supervisor.server.hosted" in process.cmdline():
                found.append(process)
    return found


@pytest.mark.parametrize(
    "server",
    [(*UVICORN, "--app-dir", "src"), (*GUNICORN, "--pythonpath", "src", "--worker-class", "asgi")],
    ids=["uvicorn", "gunicorn"],
)
def test_one_of_the_web_workers_serves_and_another_takes_over_when_it_is_killed(host, server):
    host.write("src/shop.py", ASGI)
    host.launch(*server, "--workers", "2")
    wait_until(lambda: len(host.lines("entered")) == 2)
    assert get() == 42
    (first,) = supervisors(host)
    first.parent().kill()
    second = host.serving(other_than=first.pid)
    if "gunicorn" in server:  # Older Uvicorns replace no worker.
        wait_until(lambda: len(host.lines("entered")) == 3)
    assert get() == 42
    wait_until(lambda: supervisors(host) == [second])

    host.hold()
    host.process.terminate()
    host.wait_for_log("Stopping. Running jobs have 1h")
    host.release()
    host.wait_for_exit()
    assert len(host.lines("finished")) == 1
    wait_until(lambda: not host.processes())


def test_a_second_ctrl_c_ends_the_jobs_that_uvicorn_waits_for(host):
    host.write("shop.py", ASGI)
    host.launch(*UVICORN)
    assert get() == 42
    host.hold()
    os.killpg(host.pid, signal.SIGINT)
    host.wait_for_log("Stopping. Running jobs have 1h")
    assert host.log.index("Waiting for application shutdown") < host.log.index("Stopping. Running")
    os.killpg(host.pid, signal.SIGINT)
    host.wait_for_exit()
    assert host.processes() == []


def test_a_recycled_gunicorn_worker_hands_over_to_its_successor(host):
    host.write("shop.py", WSGI)
    first = host.launch(*GUNICORN, "--max-requests", "1").serving()
    assert get() == 42
    host.serving(other_than=first.pid)
    assert get() == 42


def test_with_preload_the_supervisor_belongs_to_the_master_and_outlasts_its_workers(host):
    host.write("shop.py", WSGI)
    first = host.launch(*GUNICORN, "--preload", "--max-requests", "1").serving()
    assert [get(), get(), get()] == [42, 42, 42]
    assert supervisors(host) == [first]
    assert first.ppid() == host.pid
    first.kill()  # The master reaps it, before the block can.
    host.serving(other_than=first.pid)
    assert host.stop() == 0
    assert host.processes() == []


def test_under_gevent_a_fork_keeps_no_supervisor_and_the_master_still_stops_its_own(host):
    host.write("shop.py", f"from gevent import monkey; monkey.patch_all(){WSGI}")
    first = host.launch(*GUNICORN, "--preload", "--worker-class", "gevent").serving()
    assert get() == 42
    assert supervisors(host) == [first]
    assert host.stop() == 0
    assert host.processes() == []
    assert "Traceback" not in host.log
