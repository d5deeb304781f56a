import threading
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from sched_supervisor.alerts import delivery
from sched_supervisor.alerts.incidents import Notice
from tests.harness import TIMEOUT


def test_after_ten_messages_in_a_minute_the_rest_wait_and_go_as_one_digest(receiver, monkeypatch):
    pauses, awake = SimpleQueue(), threading.Event()
    clock = SimpleNamespace(monotonic=lambda: 0.0, sleep=lambda seconds: (pauses.put(seconds), awake.wait()))
    monkeypatch.setattr(delivery, "time", clock)
    endpoint = delivery.Endpoint(receiver.url, 1)
    threading.Thread(target=endpoint.serve, daemon=True).start()
    for number in range(10):
        endpoint.post([Notice(f"job{number} failed", "boom")], "host")
        endpoint.flush(TIMEOUT)
    assert pauses.get(timeout=TIMEOUT) == 60

    for number in range(10, 50):
        endpoint.post([Notice(f"job{number} failed", "boom")], "host")
    assert len(receiver.messages) == 10
    awake.set()
    assert "job49 failed" in receiver.wait_for("40 alerts")["message"]
    assert len(receiver.messages) == 11


@pytest.mark.parametrize(("url", "cause"), [("http://localhost/s3cret", "json://"), ("s3cret", "no scheme")])
def test_a_url_that_is_not_for_apprise_is_refused_without_being_repeated(url, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        delivery.Endpoint(url, 1)
    assert "s3cret" not in str(refusal.value)
