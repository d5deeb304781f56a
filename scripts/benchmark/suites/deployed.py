"""Ours beside the peers with what a deployment has: heavy imports, a distant database and a slow disk."""

from benchmark.rows import HALF, LEVEL, MEMORY, P50, RATE, Ceiling, Ratio, Row, times
from benchmark.suites.peers import CLIENTS, slow_disk_rows
from benchmark.trials import Trial

SYNC_DELAY = 0.002
OURS, PGQUEUER = "ours-distant", "pgqueuer-distant"


def heavy(system, label=None, **options):
    return Trial(system, "response.replacement", {"workers": 8, "kills": 3, **options}, label=label)


def distant(name, title, workload, ours, theirs, metric=RATE, **bars):
    trials = Trial(OURS, workload, ours), (Trial(PGQUEUER, workload, theirs),)
    return Row(f"distant-{name}", f"PostgreSQL 1 ms away: {title}", metric, *trials, **bars)


def drain(keys, runs_each, label=None):
    return Trial(OURS, "tenants.drain", {"keys": keys, "runs_each": runs_each}, label=label)


PRELOADED = heavy("ours-heavy", flags=["--preload"])
CELERY, NOT_PRELOADED = heavy("celery-heavy"), heavy("ours-heavy", "ours without --preload")

ROWS = [
    Row(
        "heavy", "8 workers with heavy imports: memory (PSS)", MEMORY, PRELOADED, (CELERY,), (NOT_PRELOADED,),
        must=HALF, aim=Ratio("a third", 3),
    ),
    Row(
        "heavy", "8 workers with heavy imports: replacing one", P50, PRELOADED, (CELERY,), (NOT_PRELOADED,),
        must=Ceiling("50 ms", 50), aim=Ceiling("20 ms", 20),
    ),
    distant(
        "bulk", "bulk", "throughput.bulk", {"runs": 50_000}, {"runs": 20_000}, must=times(2.5), aim=times(4)
    ),
    distant(
        "single", "single calls", "throughput.single", {"runs": 800}, {"runs": 600},
        must=times(1.2), aim=times(1.5),
    ),
    distant(
        "clients", "8 clients", "throughput.concurrent",
        {"runs": 4000, "clients": CLIENTS}, {"runs": 2000, "clients": CLIENTS}, must=times(2), aim=times(4),
    ),
    # With larger batches, PgQueuer would wait 100 ms for more results before it stored one.
    distant(
        "result", "enqueue to result, p50", "response.result", {"samples": 100}, {"samples": 100, "batch": 1},
        P50, must=times(2), aim=times(4),
    ),
    Row(
        "distant-keys", "PostgreSQL 1 ms away: a limit key for each run", RATE, drain(10_000, 1),
        (drain(1, 50_000, "ours with one key"),), must=Ratio("a third", 1 / 3), aim=LEVEL,
    ),
    *slow_disk_rows(SYNC_DELAY),
]  # fmt: skip
