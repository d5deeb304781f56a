"""How soon an operator has an answer among very many runs or schedules, and what that costs a schedule."""

import time
from functools import partial

from benchmark import probe
from benchmark.adapters import ours
from benchmark.workloads import batches, percentiles
from benchmark.workloads.dashboard import start_with_dashboard
from benchmark.workloads.scale import sched, slot_delays
from sched_jobs import Client

TICKING = "benchmark.jobs.ticking"


def search(rig, runs):
    """The runs have finished, and the first has the lowest order number."""
    page = start_with_dashboard(rig, TICKING)
    target = probe.counted() + runs
    numbers = iter(range(runs))
    for size in batches(runs):
        ours.perform.enqueue_many([("count", _order(next(numbers))) for _ in range(size)])
    rig.wait_for_count(target, timeout=1200)
    first = partial(sched, "runs", "--limit", "1", "--search")
    return _time(
        rig,
        common=partial(sched, "runs", "--search", "example.com"),
        recent=partial(first, _order(runs - 10_000)["email"]),
        oldest=partial(first, _order(0)["email"]),
        number=partial(first, f"order={_order(0)['order']}"),
        page=partial(page, "/runs?search=example.com"),
    )


def schedules(rig, count):
    page = start_with_dashboard(rig, TICKING)
    for number in range(count):
        ours.schedule(f"tenant-{number}", f"{number % 60} {number % 24} 29 2 *", "count")
    last = f"tenant-{count - 1}"
    return _time(
        rig,
        list=partial(page, "/schedules"),
        search=partial(Client().schedules, search=last),
        overview=partial(page, "/"),
        job=partial(page, "/job?name=perform"),
        timeline=partial(page, "/timeline"),
        why=partial(sched, "why", "perform"),
    )


def _order(number):
    return {
        "order": 5_000_000 + number,
        "email": f"customer-{number}@example.com",
        "note": "Leave it next door",
    }


def _time(rig, **questions):
    rig.settle()
    figures = {}
    start = time.time()
    for name, ask in questions.items():
        began = time.time()
        ask()
        figures[f"{name}_ms"] = 1000 * (time.time() - began)
    return figures | {"late_ms": percentiles(slot_delays(rig, start, time.time()))["max_ms"]}
