"""How soon an operator has an answer among very many runs or schedules, and what that costs a schedule."""

import os
import secrets
import time
from functools import partial
from urllib.request import ProxyHandler, Request, build_opener

from benchmark import probe
from benchmark.adapters import ours
from benchmark.servers import free_port
from benchmark.workloads import batches, percentiles
from benchmark.workloads.scale import sched, slot_delays
from sched_jobs import Client


def search(rig, runs):
    """The runs have finished, and the first has the lowest order number."""
    page = _start(rig)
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
    page = _start(rig)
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


def _start(rig):
    """Returns a function that loads a page of the dashboard."""
    port = free_port()
    os.environ["SCHED_WEB_TOKEN"] = token = secrets.token_hex()
    rig.warm_up(module="benchmark.jobs.ticking", flags=["--web", port])
    opener = build_opener(ProxyHandler({}))

    def page(path):
        request = Request(f"http://127.0.0.1:{port}{path}", headers={"Authorization": f"Bearer {token}"})
        with opener.open(request) as response:
            response.read()

    page("/workers")  # The first page compiles the templates that all share.
    return page


def _time(rig, **questions):
    rig.settle()
    figures = {}
    start = time.time()
    for name, ask in questions.items():
        began = time.time()
        ask()
        figures[f"{name}_ms"] = 1000 * (time.time() - began)
    return figures | {"late_ms": percentiles(slot_delays(rig, start, time.time()))["max_ms"]}
