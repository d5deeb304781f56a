"""One use of a feature, at a given size, through each interface that reaches it."""

import asyncio
import importlib
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import msgspec

from benchmark import probe
from benchmark.jobs import sized
from benchmark.workloads import batches, durations, percentiles
from benchmark.workloads.dashboard import start_with_dashboard
from benchmark.workloads.scale import sched
from sched_jobs import AsyncClient, Client
from sched_supervisor.testing import Sched

SAMPLES = 5


def call(rig, size, job, module="sized"):
    """From the enqueue to the result. The dashboard shows the finished run."""
    jobs = importlib.import_module(f"benchmark.jobs.{module}")
    page = start_with_dashboard(rig, jobs.__name__)
    function = getattr(jobs, job)
    argument = size
    if function is sized.values:
        argument = [sized.Line(Decimal(number) / 100, datetime.now(UTC)) for number in range(size)]

    def plain():
        return function.enqueue(argument).result(120)

    async def awaiting():
        return await (await function.aenqueue(argument)).result(120)

    shown = function.enqueue(argument)
    shown.result(120)
    figures = _medians(
        sync=plain,
        asyncio=lambda: asyncio.run(awaiting()),
        command=partial(sched, "run", job, msgspec.json.encode(argument), "--wait"),
        dashboard=partial(page, f"/runs/{shown.id}"),
    )
    with Sched():
        return figures | _medians(fixture=plain)


def inbox(rig, size):
    """So many enqueues while no supervisor runs."""
    rig.warm_up(module=sized.__name__)
    rig.stop()

    async def awaiting():
        for number in range(size):
            await sized.part.aenqueue(number)

    return _medians(
        sync=lambda: [sized.part.enqueue(number) for number in range(size)],
        asyncio=lambda: asyncio.run(awaiting()),
    )


def search(rig, size):
    """A search through so many runs finds the oldest."""
    page = start_with_dashboard(rig, sized.__name__)
    target = probe.counted() + size + 1

    def fill():
        sized.perform.enqueue("count", "needle")
        for count in batches(size):
            sized.perform.enqueue_many([("count", f"customer-{n}@example.com") for n in range(count)])

    def plain():
        (_,) = Client().runs(search="needle")

    async def awaiting():
        (_,) = await AsyncClient().runs(search="needle")

    fill()
    rig.wait_for_count(target)
    figures = _medians(
        sync=plain,
        asyncio=lambda: asyncio.run(awaiting()),
        command=partial(sched, "runs", "--search", "needle"),
        dashboard=partial(page, "/runs?search=needle"),
    )
    with Sched():
        fill()
        return figures | _medians(fixture=plain)


def _medians(**uses):
    return {f"{name}_ms": percentiles(durations(use, SAMPLES))["p50_ms"] for name, use in uses.items()}
