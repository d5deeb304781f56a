import threading

from sched_jobs.net.postgres import carrier
from sched_jobs.net.postgres.server import Server
from tests.harness import TIMEOUT


def test_a_wait_ends_even_if_its_time_is_up_as_it_begins(monkeypatch):
    idle = carrier.Carrier(Server("postgresql://nobody@/unused", "test"))

    def wait_briefly():
        for step in range(2000):
            monkeypatch.setattr(carrier, "_IDLE_SECONDS", step % 20 * 1e-7)
            idle.submit(errand := carrier.Question(print, b"", 0))
            idle.withdraw(errand)
            idle._wait()
            idle._wait()

    waiter = threading.Thread(target=wait_briefly, daemon=True)
    waiter.start()
    waiter.join(TIMEOUT)
    assert not waiter.is_alive()
