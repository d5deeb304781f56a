"""`--notify`, against servers on loopback."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sched_jobs import every
from tests.harness import PATIENCE, program, wait_until

JOBS = """
import os, pathlib
from sched_jobs import Retry, context, every, job

@job(retry=Retry(2, backoff=0.01))
def needs(file):
    pathlib.Path(file).read_text()

@job(max_crashes=4)
def crash():
    os._exit(1)

@job
def hang():
    if not os.path.exists("mended"):
        context().cancelled.wait()

@job
def fine():
    return "done"
"""


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.status
        if status == 200:
            self.server.messages.append(message)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *args):
        pass


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Hook)
        self.url = f"json://user:s3cret@127.0.0.1:{self.server_port}/s3cret"
        self.status, self.messages = 200, []

    def told(self, words):
        def find():
            return next((m for m in self.messages if words in m["title"] or words in m["message"]), None)

        return wait_until(find, what=f"a message with {words!r}")


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_failures_are_told_once_and_then_the_recovery_with_their_count(supervisor, receiver):
    client = supervisor.serve(JOBS, "--notify", receiver.url).client
    first = client.enqueue("jobs.needs", "settings.ini")
    failure = receiver.told("jobs.needs failed")
    assert failure["type"] == "failure"
    assert f"Run {first.id} of jobs.needs failed for good: FileNotFoundError" in failure["message"]
    for run in client.enqueue_many("jobs.needs", [("settings.ini",)] * 30):
        run.wait(PATIENCE)
    supervisor.write("settings.ini", "")
    client.enqueue("jobs.needs", "settings.ini")
    recovery = receiver.told("jobs.needs recovered")
    assert recovery["type"] == "success"
    assert "31 times" in recovery["message"]
    assert receiver.messages == [failure, recovery]


def test_a_run_that_fails_at_the_very_start_is_told_as_text(supervisor, receiver):
    source = """
        from sched_jobs import every, job
        @job(every("1h", run_at_start=True))
        def early():
            raise ValueError("\\x1b[2J<b>")
    """
    supervisor.serve(source, "--notify", receiver.url)
    message = receiver.told("jobs.early failed")["message"]
    assert "ValueError: \\x1b[2J<b>" in message
    assert "times" not in message


def test_a_crash_loop_and_a_hung_schedule_are_told_and_so_is_the_end_of_the_hang(supervisor, receiver):
    client = supervisor.serve(JOBS, "--notify", receiver.url).client
    client.schedule("jobs.hang", "often", every("100ms"))
    client.enqueue("jobs.crash")
    receiver.told("jobs.crash is in a crash loop")
    (hung,) = wait_until(lambda: client.runs(job="jobs.hang", state="running"))
    assert f"Run {hung.id} " in receiver.told("The schedule of jobs.hang is not running")["message"]
    supervisor.write("mended", "")
    client.cancel(hung.id)
    assert receiver.told("jobs.hang no longer hangs")["type"] == "success"


def test_slots_missed_while_the_supervisor_was_down_are_told(supervisor, receiver):
    supervisor.serve(JOBS, "--notify", receiver.url).client.schedule("jobs.fine", "often", every("50ms"))
    supervisor.stop()
    supervisor.restart()
    assert "while the supervisor was down" in receiver.told("jobs.fine missed slots")["message"]


def test_a_silent_endpoint_delays_no_job_no_other_endpoint_and_no_stop(supervisor, receiver):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"json://127.0.0.1:{silent.getsockname()[1]}/?rto={10 * PATIENCE}"
        client = supervisor.serve(JOBS, "--notify", url, "--notify", receiver.url).client
        client.enqueue("jobs.needs", "absent")
        silent.settimeout(PATIENCE)
        with silent.accept()[0]:
            receiver.told("jobs.needs failed")
            assert client.enqueue("jobs.fine").result(PATIENCE) == "done"
            assert supervisor.stop() == 0


def test_a_message_that_is_refused_is_sent_again_and_the_log_keeps_the_secret(supervisor, receiver):
    receiver.status = 500
    supervisor.serve(JOBS, "--notify", receiver.url).client.enqueue("jobs.needs", "absent")
    supervisor.wait_for_log("--notify URL 1 (json://...) did not take a message")
    receiver.status = 200
    receiver.told("jobs.needs failed")
    assert "s3cret" not in supervisor.log


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("nosuch://s3cret", "does not know the scheme"),
        ("http://localhost/s3cret", "json://"),
        ("s3cret", "no scheme"),
    ],
)
def test_a_bad_url_stops_the_start_without_being_repeated(supervisor, url, cause):
    supervisor.write("jobs.py", JOBS)
    done = supervisor.run(program("sched-supervisor"), "jobs", "--notify", url, check=False)
    assert done.returncode != 0
    assert cause in done.stderr
    assert "s3cret" not in done.stdout + done.stderr
