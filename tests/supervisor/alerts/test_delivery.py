"""Endpoints send to servers on loopback. Their pauses are noted, and not waited for."""

import socket
import threading
import time
from queue import SimpleQueue
from socketserver import StreamRequestHandler, ThreadingTCPServer
from types import SimpleNamespace

import pytest

from sched_protocol.durations import HOUR
from sched_supervisor.alerts import delivery
from sched_supervisor.alerts.delivery import Endpoint, Unsent
from sched_supervisor.alerts.incidents import Notice
from tests.harness import TIMEOUT

HOOK = "json://user:s3cret@HOST/s3cret"


@pytest.fixture
def clock(monkeypatch):
    pauses = []
    clock = SimpleNamespace(monotonic=lambda: 0.0, time=time.time, sleep=pauses.append, pauses=pauses)
    monkeypatch.setattr(delivery, "time", clock)
    return clock


@pytest.fixture
def endpoint_at(service_at, clock, caplog):
    def make(url):
        endpoint = Endpoint(service_at(url))
        threading.Thread(target=endpoint.serve, daemon=True).start()
        return endpoint

    yield make
    assert not [record for record in caplog.get_records("call") if is_leak(record)]


def is_leak(record):
    return record.name.startswith("sched") and "s3cret" in record.getMessage()


def unsent(*bodies, age=0):
    return [Unsent(Notice(f"job{n} failed", body), "", time.time() - age) for n, body in enumerate(bodies)]


def deliver(endpoint, *bodies, age=0):
    endpoint.post(unsent(*bodies, age=age))
    endpoint.flush(TIMEOUT)
    assert not endpoint.unsent()


def bodies_of(messages):
    return [message["message"] for message in messages]


def test_after_ten_messages_in_a_minute_the_rest_wait_and_go_as_one_digest(receiver, endpoint_at, clock):
    pauses, awake = SimpleQueue(), threading.Event()
    clock.sleep = lambda seconds: (pauses.put(seconds), awake.wait())
    endpoint = endpoint_at(HOOK)
    for _ in range(10):
        deliver(endpoint, "boom")
    assert pauses.get(timeout=TIMEOUT) == 60

    for each in unsent(*["boom"] * 40):
        endpoint.post([each])
    assert len(receiver.messages) == 10
    awake.set()
    assert "job39 failed" in receiver.wait_for("40 alerts")["message"]
    assert len(receiver.messages) == 11


@pytest.mark.parametrize("status", [400, 401, 404, 413])
def test_a_message_that_is_refused_for_good_is_dropped_with_the_cause(receiver, endpoint_at, caplog, status):
    receiver.status = lambda message: status if message["message"] == "bad" else 200
    deliver(endpoint_at(HOOK), "bad", "good")
    assert bodies_of(receiver.requests) == ["bad", "good"]
    assert f"--notify URL 1 (json://...) refused 'job0 failed' (HTTP {status} " in caplog.text


def test_a_refused_digest_still_names_its_jobs(receiver, endpoint_at):
    receiver.status = lambda message: 400 if "bad" in message["message"] else 200
    deliver(endpoint_at(HOOK), "good", "bad", "good", "good")
    assert bodies_of(receiver.messages) == ["job0 failed\njob1 failed\njob2 failed\njob3 failed"]


@pytest.mark.parametrize("status", [408, 429, 500, 503])
def test_a_service_in_trouble_is_tried_at_growing_gaps_until_it_takes_it(
    receiver, endpoint_at, clock, status
):
    receiver.status = lambda _: status if len(receiver.requests) < 11 else 200
    deliver(endpoint_at(HOOK), "boom")
    assert clock.pauses == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert bodies_of(receiver.messages) == ["boom"]


def test_a_service_that_names_a_wait_gets_it(receiver, endpoint_at, clock):
    receiver.status = lambda _: 200 if receiver.requests else 429
    receiver.headers["Retry-After"] = "90"
    deliver(endpoint_at(HOOK), "boom")
    assert clock.pauses == [90]


def test_a_dead_endpoint_is_tried_again_and_keeps_its_messages(endpoint_at, clock, caplog):
    pauses = SimpleQueue()
    clock.sleep = lambda seconds: (pauses.put(seconds), seconds < 32 or threading.Event().wait())
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        endpoint = endpoint_at(f"json://127.0.0.1:{dead.getsockname()[1]}/s3cret")
        endpoint.post(unsent("first", "second"))
        assert [pauses.get(timeout=TIMEOUT) for _ in range(6)] == [1, 2, 4, 8, 16, 32]
    assert len(endpoint.unsent()) == 2
    assert "did not take a message (ConnectionError)" in caplog.text


def test_a_message_that_crashes_the_service_gives_way_to_later_ones(receiver, endpoint_at, caplog):
    receiver.status = lambda message: 200 if message["message"].isascii() else 500
    deliver(endpoint_at(HOOK), "😀", "😀 again", "good")
    assert bodies_of(receiver.messages) == ["job0 failed", "job1 failed", "good"]
    assert "took 'job0 failed' only without its details (HTTP 500 " in caplog.text


def test_a_message_that_comes_late_says_so(receiver, endpoint_at):
    deliver(endpoint_at(HOOK), "boom", age=HOUR)
    assert "Delayed: this was so at 2" in receiver.messages[0]["message"]


@pytest.mark.parametrize(("status", "copies"), [(404, 1), (503, 3)])
def test_a_target_that_fails_costs_the_others_few_repeats(receiver, endpoint_at, caplog, status, copies):
    receiver.status = lambda message: 200 if message["topic"] == "good" else status
    deliver(endpoint_at("ntfy://HOST/good/bad?mode=private"), "first", "second")
    assert bodies_of(receiver.messages) == ["first"] * copies + ["second"]
    assert f"did not take 'job1 failed' for every target (HTTP {status} " in caplog.text


def test_targets_that_all_fail_for_a_while_lose_nothing(receiver, endpoint_at):
    receiver.status = lambda _: 503 if len(receiver.requests) < 12 else 200
    deliver(endpoint_at("ntfy://HOST/one/two?mode=private"), "boom")
    assert sorted(message["topic"] for message in receiver.messages) == ["one", "two"]


def test_a_refusal_inside_an_http_200_is_not_tried_for_ever(receiver, endpoint_at):
    receiver.body = b'{"ok": false, "error": "channel_not_found"}'
    deliver(endpoint_at("slack://xoxb-1234-1234-s3cret/#gone"), "boom")
    assert len(receiver.requests) == 3


class Mailbox(StreamRequestHandler):
    """It answers a recipient with the code in its name."""

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            code = line.partition(b"<")[2][:3] if line.lower().startswith(b"rcpt") else b"250"
            if line.lower().startswith(b"data"):
                self.wfile.write(b"354 go on\r\n")
                self.server.mails.append(b"".join(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(code + b" so be it\r\n")


@pytest.mark.parametrize(("code", "copies"), [(550, 1), (451, 3)])
def test_a_refused_mail_recipient_costs_the_others_few_repeats(
    endpoint_at, caplog, monkeypatch, code, copies
):
    monkeypatch.setattr(socket, "getfqdn", lambda *_: "localhost")
    with ThreadingTCPServer(("127.0.0.1", 0), Mailbox) as server:
        server.mails, server.daemon_threads = [], True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        addresses = f"from=me@example.com&to=250@example.com,{code}@example.com"
        deliver(endpoint_at(f"mailto://127.0.0.1:{server.server_address[1]}?{addresses}"), "boom")
        server.shutdown()
    assert len(server.mails) == copies
    assert f"(SMTP {code})" in caplog.text
