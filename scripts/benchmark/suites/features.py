"""Each feature through each interface, small and at ten times the size."""

from benchmark.rows import Metric, Ratio, Row
from benchmark.trials import Trial

INTERFACES = ("sync", "asyncio", "command", "dashboard", "fixture")
LINEAR = Ratio("within 15\N{MULTIPLICATION SIGN}", 1 / 15)


def feature(name, unit, workload, size, interfaces=INTERFACES, **settings):
    small, large = (
        Trial("ours", f"features.{workload}", {"size": each, **settings}, label=f"{each:,} {unit}")
        for each in (size, 10 * size)
    )
    for interface in interfaces:
        title = f"{name}, {large.label}: {interface}"
        yield Row(name, title, Metric(f"{interface}_ms", "ms"), large, (small,), must=LINEAR)


ROWS = [
    *feature("values", "dataclasses", "call", 150, job="values"),
    *feature("workflows", "steps", "call", 300, job="workflows"),
    *feature("tracing", "steps", "call", 300, job="workflows", module="traced"),
    *feature("fairness", "limit keys", "call", 300, job="fairness"),
    *feature("inbox", "enqueues", "inbox", 100, INTERFACES[:2]),
    *feature("search", "runs", "search", 10_000),
]
