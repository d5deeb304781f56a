"""Ours with a very long queue, against itself with a short one."""

from benchmark.rows import DURATION, MEMORY, RATE, WITHIN_HALF_AGAIN, Ceiling, Metric, Ratio, Row
from benchmark.trials import Trial

PUNCTUAL = Ceiling("within its interval", 100)
CHORES = {"quiet": "left alone", "list": "listing", "cancel": "cancelling", "prune": "pruning"}


def rows(runs):
    def backlog(size):
        return Trial("ours", "scale.backlog", {"runs": size}, label=f"ours with {size:,} queued")

    full, usual, empty = backlog(runs), backlog(runs // 10), backlog(0)
    upkeep = Trial("ours", "scale.upkeep", {"runs": runs})
    small = Ceiling("100 MiB", 100)
    yield Row("memory", f"Supervisor's peak RSS, {runs:,} runs of 1 KB", MEMORY, full, (usual,), must=small)
    yield Row("restart", "Restart to first job", DURATION, full, (empty,), must=WITHIN_HALF_AGAIN)
    yield Row("drain", "Drain", RATE, full, (usual,), must=Ratio("80%", 0.8))
    for chore, doing in CHORES.items():
        title = f"Lateness of a 100 ms job, {doing}"
        yield Row("upkeep", f"{title}, p50", Metric(f"{chore}_p50_ms", "ms"), upkeep)
        yield Row("upkeep", f"{title}, worst", Metric(f"{chore}_max_ms", "ms"), upkeep, must=PUNCTUAL)
    for chore in ("cancel", "prune"):
        yield Row("upkeep", f"Time to {chore} them all", Metric(f"{chore}_seconds", "s"), upkeep)
    yield Row("upkeep", "Supervisor's peak RSS meanwhile", MEMORY, upkeep, must=small)
