"""Ours beside the peers, with two workers each."""

from benchmark.rows import (
    CPU,
    DURATION,
    HALF,
    LEVEL,
    MEMORY,
    P50,
    RATE,
    SYNCS,
    WAKE_UPS,
    WITHIN_HALF_AGAIN,
    Ceiling,
    Ratio,
    Row,
    times,
)
from benchmark.systems import PEERS
from benchmark.trials import Trial

# Sized to keep each system busy for a second or two.
BULK_RUNS = {"ours": 100_000, "ours-postgres": 50_000, "pgqueuer": 30_000, "rq": 300}
SINGLE_RUNS = {
    "ours": 10_000,
    "ours-postgres": 3000,
    "pgqueuer": 800,
    "huey-sqlite": 5000,
    "huey-redis": 4000,
    "dramatiq": 3000,
    "celery": 1600,
    "rq": 150,
    "apscheduler-sqlite": 500,
    "apscheduler-memory": 3000,
}
SLOW_DISK_RUNS = 400  # one client cannot do more than one call for each sync
SCHEDULES = 10_000
CLIENTS = 8
DURABLE_QUEUES = ("huey-sqlite", "huey-redis", "dramatiq", "pgqueuer")


def bulk(system, sync_delay=None):
    return Trial(system, "throughput.bulk", {"runs": BULK_RUNS[system]}, sync_delay)


def single(system, sync_delay=None):
    runs = min(SINGLE_RUNS[system], SLOW_DISK_RUNS) if sync_delay else SINGLE_RUNS[system]
    return Trial(system, "throughput.single", {"runs": runs}, sync_delay)


def concurrent(system, sync_delay=None):
    runs = min(2 * SINGLE_RUNS[system], 3 * SLOW_DISK_RUNS) if sync_delay else 2 * SINGLE_RUNS[system]
    return Trial(system, "throughput.concurrent", {"runs": runs, "clients": CLIENTS}, sync_delay)


def latency(system, sync_delay=None):
    return Trial(system, "response.latency", {"samples": 100}, sync_delay)


def lateness(system):
    return Trial(system, "schedules.lateness", {"schedules": SCHEDULES, "samples": 9})


def burst(system, workload="schedules.burst"):
    return Trial(system, workload, {"schedules": SCHEDULES})


def crash(system):
    return Trial(system, "response.crash", {"kills": 5})


def launch(system, **settings):
    return Trial(system, "response.launch", settings)


def idle(system):
    return Trial(system, "response.idle", {"seconds": 3})


def _each(trial, systems=PEERS, but=()):
    return tuple(trial(system) for system in systems if system not in but)


ROWS = [
    Row(
        "bulk", "Bulk enqueue to finished", RATE, bulk("ours"), (bulk("pgqueuer"),),
        on_request=(bulk("rq"),), must=times(4), aim=times(6),
    ),
    Row(
        "single", "Single calls to finished", RATE, single("ours"), (single("huey-sqlite"),),
        others=_each(single, but=["huey-sqlite"]), must=times(1.15), aim=times(1.5),
    ),
    Row(
        "clients", "Single calls from 8 processes", RATE, concurrent("ours"),
        _each(concurrent, DURABLE_QUEUES),
        on_request=_each(concurrent, ["celery", "rq"]), must=times(2), aim=times(4),
    ),
    Row(
        "latency", "Idle enqueue to job start, p50", P50, latency("ours"), (latency("huey-redis"),),
        on_request=_each(latency, but=["huey-redis"]),
    ),
    Row(
        "lateness", "Lateness among 10,000 schedules, p50", P50, lateness("ours"),
        (lateness("apscheduler-sqlite"),),
        on_request=(lateness("apscheduler-memory"),), must=LEVEL, aim=HALF,
    ),
    Row(
        "burst", "10,000 schedules due at once", DURATION, burst("ours"), (burst("apscheduler-memory"),),
        on_request=(burst("apscheduler-sqlite"),), must=times(5), aim=times(10),
    ),
    Row(
        "burst-jobs", "10,000 distinct jobs due at once", DURATION, burst("ours", "schedules.burst_of_jobs"),
        (burst("apscheduler-memory"),), on_request=(burst("apscheduler-sqlite"),),
        must=times(5), aim=times(10),
    ),
    Row(
        "crash", "kill -9 to the run starting again", P50, crash("ours"), (crash("rq"),),
        must=LEVEL, aim=HALF,
    ),
    Row(
        "launch", "Launch to first job", DURATION, launch("ours", needs_supervisor=True),
        (launch("dramatiq"),),
        on_request=_each(launch, ["huey-sqlite", "huey-redis", "pgqueuer", "celery", "rq"]),
        must=WITHIN_HALF_AGAIN, aim=LEVEL,
    ),
    Row(
        "memory", "Idle memory (PSS), all processes", MEMORY, idle("ours"),
        (idle("huey-sqlite"), idle("dramatiq")), on_request=_each(idle, but=["huey-sqlite", "dramatiq"]),
        must=Ratio("Dramatiq", 1, idle("dramatiq")), aim=Ratio("Huey", 1, idle("huey-sqlite")),
    ),
    # An idle APScheduler never wakes, so there is no ratio to take: level means too little to see in top.
    Row(
        "cpu", "Idle CPU", CPU, idle("ours"), others=(idle("apscheduler-sqlite"),),
        must=Ceiling("0.1%", 0.1), aim=Ceiling("one wake-up a second", 1, WAKE_UPS.key),
    ),
    Row("cpu", "Idle wake-ups", WAKE_UPS, idle("ours"), others=(idle("apscheduler-sqlite"),)),
    Row(
        "postgres-bulk", "On PostgreSQL: bulk", RATE, bulk("ours-postgres"), (bulk("pgqueuer"),),
        must=times(1.5), aim=times(2),
    ),
    Row(
        "postgres-single", "On PostgreSQL: single calls", RATE, single("ours-postgres"),
        (single("pgqueuer"),), must=times(3),
    ),
]  # fmt: skip


def slow_disk_rows(delay):
    """Speed and syncs for each run, with the delay added to every sync of every process."""
    cases = [
        ("single", "1 client", single, DURABLE_QUEUES, RATE, times(1.6), times(1.8)),
        ("clients", "8 clients", concurrent, DURABLE_QUEUES, RATE, times(2), times(2.5)),
        ("latency", "idle enqueue to start, p50", latency, DURABLE_QUEUES, P50, times(1.5), times(2)),
        ("bulk", "bulk", bulk, ["pgqueuer"], RATE, None, None),
    ]
    for name, title, trial, peers, metric, must, aim in cases:
        ours, rivals = trial("ours", delay), tuple(trial(peer, delay) for peer in peers)
        disk = f"Syncs {1000 * delay:g} ms slower"
        yield Row(f"sync-{name}", f"{disk}: {title}", metric, ours, rivals, must=must, aim=aim)
        if metric is RATE:
            yield Row(f"sync-{name}", f"{disk}: {title}, syncs per run", SYNCS, ours, rivals)
