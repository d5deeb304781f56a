import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sched_supervisor.alerts.services import services_of
from tests.harness import wait_until


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.status(message) if callable(self.server.status) else self.server.status
        self.server.requests.append(message)
        if status == 200:
            self.server.messages.append(message)
        self.send_response(status)
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(self.server.body if status == 200 else f"No hook at {self.path}".encode())

    def log_message(self, *args):
        pass


class Receiver(ThreadingHTTPServer):
    """Its `status` is a number, or a function of the message. `messages` are the `requests` that it took."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Hook)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"json://user:s3cret@{self.address}/s3cret"
        self.status, self.headers, self.body = 200, {}, b"ok"
        self.requests, self.messages = [], []

    @property
    def titles(self):
        return [message["title"] for message in self.messages]

    def wait_for(self, words):
        def find():
            return next((m for m in self.messages if words in m["title"] or words in m["message"]), None)

        return wait_until(find, what=f"a message with {words!r}")


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def only_loopback(monkeypatch):
    """A service that has moved its address in a later Apprise must fail its test, and not be called."""
    look_up = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        assert host == "127.0.0.1"
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def service_at(only_loopback, receiver):
    """Makes the service of a URL, with the receiver in place of its host and none of Apprise's waits."""

    def make(url):
        [service] = services_of([url.replace("HOST", receiver.address)])
        plugin = service._plugin
        plugin.throttle = lambda *_, **__: None
        if not {"HOST", "127.0.0.1"} & set(re.split("[/@:]", url)):
            plugin.notify_url = plugin.webhook_url = f"http://{receiver.address}/"
            plugin.api_url = f"http://{receiver.address}/{{}}"
        return service

    return make
