"""Measures how long large changes hold up a 100 ms job. Run it with scripts/stalls."""

import io
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from itertools import pairwise
from pathlib import Path

import click

from sched_jobs import Client
from tests.harness import Supervisor, wait_until
from tests.postgres import running_postgres
from tests.supervisor.server.leading.outages import Proxy

_INTERVAL, _ROUND_TRIP = 0.1, 0.001
_JOBS = f"""
    import time
    from sched_jobs import every, job

    @job(every({_INTERVAL}), name="beat", queue="beat", overlap="allow")
    def beat():
        with open("../beats", "a") as beats:
            print(time.monotonic(), file=beats)

    @job(name="parent")
    def parent(fails=False):
        assert not fails

    @job(name="follower", concurrency=1)
    def follower(padding=None):
        pass
"""


class Bench:
    """A supervisor on which the job `follower` is paused. On PostgreSQL it has a standby."""

    def __init__(self, resources, is_postgres):
        self._folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        self._proxy, store = None, []
        if is_postgres:
            server = resources.enter_context(running_postgres())
            self._proxy = resources.enter_context(closing(Proxy(server.port)))
            store = ["--store", server.url().replace(f":{server.port}/", f":{self._proxy.port}/")]
        self.leader, self.standby = (
            resources.enter_context(closing(Supervisor(self._folder / name))) for name in "ab"
        )
        self.leader.serve(_JOBS, "--pool", "beat=1", *store, workers=1)
        if is_postgres:
            self.standby.serve(_JOBS, "--pool", "beat=1", *store, workers=1, wait=False)
            self.standby.wait_for_log("Standing by")
        self.client = Client(str(self.leader.state), timeout=120)
        self.client.pause("follower")
        self.rows = []

    @contextmanager
    def measuring(self, title):
        if self._proxy:
            self._proxy.delay = _ROUND_TRIP
        began = self._next_beat()
        yield
        took, ended = time.monotonic() - began, self._next_beat()
        beats = [beat for beat in self._beats() if began <= beat <= ended]
        self.rows.append((title, took, max(b - a for a, b in pairwise(beats)) - _INTERVAL))
        if self._proxy:
            self._proxy.delay = 0.0

    def await_runs(self, state, count):
        wait_until(lambda: self.client.why("follower").job.runs[state] == count, timeout=600)

    def _next_beat(self):
        now = time.monotonic()
        return wait_until(lambda: next((beat for beat in self._beats() if beat > now), None))

    def _beats(self):
        path = self._folder / "beats"
        return sorted(map(float, path.read_text().split())) if path.exists() else []


def fan_out(bench):
    client = bench.client
    client.pause("parent")
    parent = client.enqueue("parent", True)
    with bench.measuring("One `enqueue_many` of 100,000 followers"):
        client.using(after=[parent]).enqueue_many("follower", [()] * 100_000)
    with bench.measuring("Their parent fails"):
        client.resume("parent")
        bench.await_runs("cancelled", 100_000)
    client.pause("parent")
    with bench.measuring("It is retried"):
        client.retry(parent)
        bench.await_runs("queued", 100_000)


def chain(bench):
    last = first = bench.client.enqueue("follower")
    for _ in range(5000):
        last = bench.client.using(after=[last]).enqueue("follower")
    with bench.measuring("The first of a chain of 5,000 is cancelled"):
        bench.client.cancel(first)
        bench.await_runs("cancelled", 5001)


def fan_in(bench):
    parents = bench.client.enqueue_many("follower", [()] * 100_000)
    with bench.measuring("One enqueue after 100,000 parents"):
        last = bench.client.using(after=parents).enqueue("parent")
    with bench.measuring("They are all cancelled"):
        bench.client.cancel(job="follower")
        last.wait()


def deletion(bench):
    for _ in range(32):
        bench.client.enqueue_many("follower", [(bytes(2**20),)] * 32)
    with bench.measuring("1 GiB of queued runs is deleted"):
        bench.client.delete(job="follower")


def failover(bench):
    for key in range(10_000):
        bench.client.using(limit_key=f"key-{key}").enqueue("follower")
    with bench.measuring("The leader is killed, with 10,000 limit keys queued"):
        bench.leader.kill()
        bench.standby.wait_for_log("Ready")


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
def main():
    """Make large changes on SQLite and on a PostgreSQL that is 1 ms away, and print a Markdown table."""
    click.echo("| Store | Change | It took | Worst lateness |\n|---|---|---|---|")
    for store, extra in ("SQLite", []), ("PostgreSQL", [failover]):
        for change in fan_out, chain, fan_in, deletion, *extra:
            with redirect_stdout(io.StringIO()), ExitStack() as resources:  # A supervisor prints its log.
                change(bench := Bench(resources, store == "PostgreSQL"))
            for title, took, lateness in bench.rows:
                click.echo(f"| {store} | {title} | {took:.1f} s | {lateness * 1000:,.0f} ms |")


if __name__ == "__main__":
    main(prog_name="scripts/stalls")
