"""Both SDKs in real workers, which really die. Sentry's own transport talks to a server of the test's."""

import gzip
import json
import os
import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from sentry_sdk.envelope import Envelope

from tests.harness import TIMEOUT, documented, wait_until
from tests.jobs.tracing.sentry_inbox import Inbox, exception_of

JOBS = Path(__file__).with_name("traced_jobs.py").read_text()


@pytest.fixture
def inbox(supervisor):
    inbox = Inbox()

    class Ingest(BaseHTTPRequestHandler):
        def do_POST(self):
            inbox.add(
                Envelope.deserialize(gzip.decompress(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Ingest) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        supervisor.env["TEST_DSN"] = f"http://key@127.0.0.1:{server.server_port}/1"
        yield inbox
        server.shutdown()


def enqueue(supervisor, name, trace="a" * 32):
    meta = {"traceparent": f"00-{trace}-{'b' * 16}-01", "sentry-trace": f"{trace}-{'b' * 16}"}
    return supervisor.client.using(meta=meta).enqueue(f"jobs.{name}")


def spans(supervisor):
    return [json.loads(line) for line in supervisor.lines("spans")]


def test_runs_side_by_side_each_have_their_own_trace_and_a_stop_flushes_all(supervisor, inbox):
    supervisor.serve(JOBS, "--threads", 2, workers=1)
    traces = [digit * 32 for digit in "1234"]
    runs = [enqueue(supervisor, *each) for each in zip(["on_thread", "on_loop"] * 2, traces, strict=True)]

    assert [[*run.result(TIMEOUT)] for run in runs] == [[trace, trace] for trace in traces]
    assert spans(supervisor) == []
    supervisor.stop()
    assert sorted(span["context"]["trace_id"] for span in spans(supervisor)) == [
        f"0x{each}" for each in traces
    ]
    assert inbox.events == []


def test_a_worker_that_is_recycled_sends_what_it_holds(supervisor, inbox):
    supervisor.serve(JOBS, "--max-runs", 1, workers=1)
    enqueue(supervisor, "fails")

    [span] = wait_until(lambda: spans(supervisor))
    assert span["attributes"]["error.type"] == "KeyError"
    assert wait_until(lambda: inbox.errors) == [("KeyError", "1")]


@pytest.mark.parametrize(
    ("name", "ending", "errors", "text"),
    [
        ("segfaults", "crashed", [("WorkerDied", "1")], "SIGSEGV"),
        ("exits", "crashed", [("WorkerDied", "1"), ("WorkerDied", "2")], "3"),
        ("hangs", "timed_out", [("JobTimedOut", "1")], "and was killed"),
    ],
)
def test_an_attempt_that_dies_with_the_only_worker_is_reported_once(
    supervisor, inbox, name, ending, errors, text
):
    supervisor.serve(JOBS, workers=1)
    run = enqueue(supervisor, name)
    wait_until(lambda: len(inbox.events) >= len(errors))
    history = run.status().history
    supervisor.stop()

    assert inbox.errors == errors
    last = inbox.events[-1]
    assert [event["tags"]["sched.last_attempt"] for event in inbox.events] == ["no", "yes"][-len(errors) :]
    assert (last["tags"]["sched.job"], last["tags"]["sched.run_id"]) == (f"jobs.{name}", str(run.id))
    assert last["contexts"]["trace"]["trace_id"] == "a" * 32
    assert text in exception_of(last)["value"]
    if name != "exits":
        assert name in [frame["function"] for frame in exception_of(last)["stacktrace"]["frames"][-2:]]
    for span, attempt in zip(spans(supervisor), history, strict=True):
        assert (span["context"]["trace_id"], span["attributes"]["error.type"]) == ("0x" + "a" * 32, ending)
        assert span["start_time"][:19] == attempt.started_at.isoformat()[:19]


def test_a_timeout_is_one_event_and_one_span_however_the_job_takes_it(supervisor, inbox):
    supervisor.serve(JOBS, workers=1)
    names = ["gives_way", "is_cancelled", "leaves_a_thread"]
    for name in names:
        enqueue(supervisor, name).wait(TIMEOUT)
    enqueue(supervisor, "fails").wait(TIMEOUT)  # It follows the report of the last one.
    supervisor.stop()

    *timeouts, _ = inbox.events
    assert [event["fingerprint"] for event in timeouts] == [
        ["sched", "JobTimedOut", f"jobs.{n}"] for n in names
    ]
    assert [exception_of(event)["stacktrace"]["frames"][0]["function"] for event in timeouts] == names
    assert [span["name"] for span in spans(supervisor)].count("process jobs.leaves_a_thread") == 1


def test_a_cancel_that_kills_is_no_error(supervisor, inbox):
    supervisor.serve(JOBS, workers=1)
    run = enqueue(supervisor, "waits")
    wait_until((supervisor.folder / "waiting").exists)
    run.cancel()

    [span] = wait_until(lambda: spans(supervisor))
    supervisor.stop()
    assert (span["attributes"]["messaging.sched.ending"], span["status"]["status_code"]) == (
        "cancelled",
        "UNSET",
    )
    assert inbox.events == []


@pytest.mark.parametrize(("victim", "error"), [("worker", "WorkerDied"), ("supervisor", "JobInterrupted")])
def test_a_check_in_is_closed_for_a_run_that_was_killed(supervisor, inbox, victim, error):
    supervisor.serve(JOBS, workers=1, env={"NIGHTLY": "1"})
    wait_until(lambda: inbox.check_ins)
    if victim == "worker":
        os.kill(supervisor.worker_pids()[0], signal.SIGKILL)
    else:
        supervisor.kill()
        supervisor.restart()

    [closed] = wait_until(lambda: [each for each in inbox.check_ins if each["status"] == "error"])
    assert closed["check_in_id"] == inbox.check_ins[0]["check_in_id"]
    assert inbox.errors == [(error, "1")]


def test_the_pages_examples_work(supervisor):
    source = "\n".join(documented("reference/tracing.md", "python"))
    supervisor.serve(source, workers=1, env={"SENTRY_DSN": ""})
    session = supervisor.write("session.txt", "\n".join(documented("reference/tracing.md", "pycon")))

    assert "4 passed" in supervisor.run(sys.executable, "-m", "doctest", "-v", session).stdout
