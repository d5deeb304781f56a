"""What is measured. A workload takes a Rig and its settings, and returns a dictionary of figures."""

import math
import time


def durations(call, samples):
    for _ in range(samples):
        began = time.perf_counter()
        call()
        yield time.perf_counter() - began


def percentiles(seconds):
    ordered = sorted(seconds)
    ranks = {"p50_ms": 0.5, "p99_ms": 0.99, "max_ms": 1}
    figures = {name: 1000 * ordered[math.ceil(rank * len(ordered)) - 1] for name, rank in ranks.items()}
    return figures | {"samples": len(ordered)}


def batches(total, size=1000):
    """The sizes of the bulk calls that enqueue that many runs."""
    return [min(size, total - sent) for sent in range(0, total, size)]
