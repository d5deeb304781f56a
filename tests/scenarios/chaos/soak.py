"""Keep a supervisor under mixed load, and see whether its memory, descriptors and files level off."""

import time
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import click
import psutil

from sched_jobs import Client, every
from sched_protocol.limits import MIB
from tests.harness import Supervisor

from .scratch import scratch_supervisor

_ROUND_SECONDS = 0.25
_SAMPLES = 60
_GROWTH = 1.1
"""The last third's peak may be this many times the middle third's. The first third warms up."""


class Sample(NamedTuple):
    supervisor_mib: float
    workers_mib: float
    descriptors: int
    store_mib: float
    files: int


def soak(supervisor: Supervisor, seconds: float, batch: int) -> Iterator[tuple[int, Sample]]:
    """Yields the id of the latest run, which counts them, with each sample."""
    source = Path(__file__).with_name("soak_jobs.py").read_text()
    supervisor.serve(source, "--keep-for", "10s", "--keep-runs", 100, "--pool", "rough=1")
    started, rounds, latest = time.monotonic(), count(), 0
    for sample in range(1, _SAMPLES + 1):
        while time.monotonic() - started < seconds * sample / _SAMPLES:
            latest = _load(supervisor.client, next(rounds), batch)
            time.sleep(_ROUND_SECONDS)
        yield latest, _measure(supervisor)


def growing(samples: Sequence[Sample]) -> list[str]:
    middle, last = peaks(samples)[1:]
    return [name for name in Sample._fields if getattr(last, name) > _GROWTH * getattr(middle, name)]


def peaks(samples: Sequence[Sample]) -> list[Sample]:
    """Of each third."""
    size = len(samples) // 3
    return [Sample(*map(max, zip(*samples[i * size : (i + 1) * size], strict=True))) for i in range(3)]


def _load(client: Client, number: int, batch: int) -> int:
    """One round. Keys and names are new each time, so that whatever keeps them would grow."""
    key = f"key-{number}"
    runs = client.enqueue_many("echo", [(index,) for index in range(batch)])
    client.using(after=runs[-3:], unique=key, unique_for="5s").enqueue("echo", "x" * 10_000)
    client.using(delay="1h").enqueue("echo", None).cancel()
    client.using(limit_key=key).enqueue("fetch")
    client.enqueue("flaky")
    client.schedule("echo", key, every("1s"), args=(number,))
    client.unschedule("echo", f"key-{number - 10}")
    if number % 80 == 0:
        client.enqueue("crash")
        client.enqueue("hang")
    with client.events("run:*"):
        latest = client.enqueue("chatty", 5)
        latest.result(timeout=60)
    client.runs(limit=20)
    return latest.id


def _measure(supervisor: Supervisor) -> Sample:
    process, workers = psutil.Process(supervisor.pid), supervisor.client.workers()
    return Sample(
        supervisor_mib=process.memory_info().rss / MIB,
        workers_mib=sum(worker.memory for worker in workers if worker.queues is None) / MIB,
        descriptors=process.num_fds(),
        store_mib=sum(path.stat().st_size for path in supervisor.state.glob("sched.db*")) / MIB,
        files=len(list(supervisor.state.rglob("*"))),
    )


def _row(label: object, cells: Sequence[object]) -> None:
    click.echo(f"{label:>14}" + "".join(f"{cell:>16}" for cell in cells))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--minutes", default=30.0, help="Under 15, the store may still be warming up at the end.")
@click.option("--batch", default=50, help="Short runs in each round. There are up to four rounds a second.")
def main(minutes: float, batch: int) -> None:
    samples = []
    _row("runs", Sample._fields)
    with scratch_supervisor() as supervisor:
        for runs, sample in soak(supervisor, 60 * minutes, batch):
            samples.append(sample)
            _row(f"{runs:,}", [round(value, 1) for value in sample])
    for third, peak in zip(("first", "middle", "last"), peaks(samples), strict=True):
        _row(f"peak, {third}", [round(value, 1) for value in peak])
    names = growing(samples)
    click.echo(f"Still growing: {', '.join(names)}" if names else "All have levelled off.")
    raise SystemExit(bool(names))


if __name__ == "__main__":
    main(prog_name="scripts/soak")
