"""`--notify`, against servers on loopback."""

import socket

from tests.harness import TIMEOUT, program

JOBS = """
import pathlib
from sched_jobs import Retry, job

@job(retry=Retry(2, backoff=0.01))
def needs(file):
    pathlib.Path(file).read_text()

@job
def fine():
    return "done"
"""


def test_failures_are_reported_once_and_then_the_recovery_with_their_count(supervisor, receiver):
    client = supervisor.serve(JOBS, "--notify", receiver.url).client
    first = client.enqueue("jobs.needs", "settings.ini")
    failure = receiver.wait_for("jobs.needs failed")
    assert failure["type"] == "failure"
    assert f"Run {first.id} of jobs.needs failed for good: FileNotFoundError" in failure["message"]
    for run in client.enqueue_many("jobs.needs", [("settings.ini",)] * 30):
        run.wait(TIMEOUT)
    supervisor.write("settings.ini", "")
    client.enqueue("jobs.needs", "settings.ini")
    recovery = receiver.wait_for("jobs.needs recovered")
    assert recovery["type"] == "success"
    assert "31 times" in recovery["message"]
    assert receiver.messages == [failure, recovery]


def test_a_run_that_fails_at_the_very_start_is_reported_as_text(supervisor, receiver):
    source = """
        from sched_jobs import every, job
        @job(every("1h", run_at_start=True))
        def early():
            raise ValueError("\\x1b[2J<b>")
    """
    supervisor.serve(source, "--notify", receiver.url)
    message = receiver.wait_for("jobs.early failed")["message"]
    assert "ValueError: \\x1b[2J<b>" in message
    assert "times" not in message


def test_a_silent_endpoint_delays_no_job_no_other_endpoint_and_no_stop(supervisor, receiver):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"json://127.0.0.1:{silent.getsockname()[1]}/?rto={10 * TIMEOUT}"
        client = supervisor.serve(JOBS, "--notify", url, "--notify", receiver.url).client
        client.enqueue("jobs.needs", "absent")
        silent.settimeout(TIMEOUT)
        with silent.accept()[0]:
            receiver.wait_for("jobs.needs failed")
            assert client.enqueue("jobs.fine").result(TIMEOUT) == "done"
            assert supervisor.stop() == 0


def test_a_message_that_is_not_taken_is_sent_again_and_the_log_keeps_the_secret(supervisor, receiver):
    receiver.status = 500
    supervisor.serve(JOBS, "--notify", receiver.url).client.enqueue("jobs.needs", "absent")
    supervisor.wait_for_log("--notify URL 1 (json://...) did not take a message")
    receiver.status = 200
    receiver.wait_for("jobs.needs failed")
    assert "s3cret" not in supervisor.log


def test_a_bad_url_stops_the_start_without_being_repeated(supervisor):
    supervisor.write("jobs.py", JOBS)
    done = supervisor.run(program("sched-supervisor"), "jobs", "--notify", "nosuch://s3cret", check=False)
    assert done.returncode != 0
    assert "does not know the scheme" in done.stderr
    assert "s3cret" not in done.stdout + done.stderr
