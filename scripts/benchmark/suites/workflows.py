"""Our workflows beside other engines', with two workers each."""

from dataclasses import replace

from benchmark.rows import (
    DURATION,
    HALF,
    LEVEL,
    MEMORY,
    P50,
    RATE,
    WITHIN_HALF_AGAIN,
    Ceiling,
    Metric,
    Ratio,
    Row,
    times,
)
from benchmark.systems import WORKFLOW_PEERS
from benchmark.trials import Trial

OURS, OURS_ON_POSTGRES = "ours-workflows", "ours-workflows-postgres"
WITH_MESSAGES = ("dbos", "absurd")

WORKFLOW_RATE = replace(RATE, unit="workflows/s")
BYTES_EACH = Metric("bytes_each", "bytes")
TIME_EACH = Metric("microseconds_each", "µs")
EMPTY_MEMORY = replace(MEMORY, key="empty_mib")
EMPTY_RESTART = Metric("empty_ms", "ms")

# Sized to keep each system busy for a few seconds.
WORKFLOWS = {OURS: 3000, OURS_ON_POSTGRES: 2000, "flexiq": 1000, "absurd": 600, "dbos": 400}
PEER_SLEEPERS = 5000  # DBOS would need a gigabyte for 100,000, and minutes for each restart
SAMPLES = 50
FAN_OUTS = (1000, 10_000, 100_000)
IN_A_ROW = 1000

QUARTER = Ratio("a quarter", 4)
# Memory and restarts vary a little between measurements, so "none" needs a margin.
NO_MEMORY = Ceiling("under 100 bytes", 100)
NO_SLOWER = Ceiling("within 10% of empty", 1.1, "slowdown")


def rate(system):
    return Trial(system, "throughput.bulk", {"runs": WORKFLOWS[system]})


def round_trip(system):
    return Trial(system, "workflows.round_trip", {"samples": SAMPLES})


def message(system):
    return Trial(system, "workflows.message", {"samples": SAMPLES})


def large(workflow, steps, label=None):
    return Trial(OURS, "workflows.large", {"workflow": workflow, "steps": steps}, label=label)


def _speed_rows():
    """The bars are for our default store. On PostgreSQL we are shown beside the peers that use it too."""
    cases = [
        ("rate", "Workflows of ten no-op steps", WORKFLOW_RATE, rate, WORKFLOW_PEERS, times(2), times(4)),
        ("one", "One of them, enqueue to result, p50", P50, round_trip, WORKFLOW_PEERS, LEVEL, HALF),
        ("message", "A message, to the workflow going on, p50", P50, message, WITH_MESSAGES, HALF, QUARTER),
    ]
    for name, title, metric, trial, peers, must, aim in cases:
        yield Row(name, title, metric, trial(OURS), tuple(map(trial, peers)), must=must, aim=aim)
        rivals = tuple(trial(peer) for peer in peers if WORKFLOW_PEERS[peer].server == "postgres")
        yield Row(f"postgres-{name}", f"{title}, on PostgreSQL", metric, trial(OURS_ON_POSTGRES), rivals)


def _asleep_rows(sleepers):
    ours = Trial(OURS, "workflows.asleep", {"workflows": sleepers, "restarts": 7, "needs_supervisor": True})
    fewer = min(sleepers, PEER_SLEEPERS)
    peers = tuple(
        Trial(
            name,
            "workflows.asleep",
            {"workflows": fewer, "restarts": 3},
            label=f"{system.label} with {fewer:,}",
        )
        for name, system in WORKFLOW_PEERS.items()
    )
    title = f"{sleepers:,} asleep"
    yield Row("asleep", f"{title}: memory (PSS) for each", BYTES_EACH, ours, others=peers, must=NO_MEMORY)
    yield Row("asleep", f"{title}: memory in all", MEMORY, ours)
    yield Row("asleep", "None asleep: memory in all", EMPTY_MEMORY, ours)
    yield Row("asleep", f"{title}: time that each adds to a restart", TIME_EACH, ours, others=peers)
    yield Row("asleep", f"{title}: restart", DURATION, ours, must=NO_SLOWER)
    yield Row("asleep", "None asleep: restart", EMPTY_RESTART, ours)


def _large_rows():
    smallest, *larger = (large("fan_out", parts, f"ours with {parts:,}") for parts in FAN_OUTS)
    yield Row("fan-out", f"A fan-out of {FAN_OUTS[0]:,}, for each part", TIME_EACH, smallest)
    for trial in larger:
        title = f"A fan-out of {trial.settings['steps']:,}, for each part"
        yield Row("fan-out", title, TIME_EACH, trial, (smallest,), must=WITHIN_HALF_AGAIN)
    yield Row("in-a-row", f"{IN_A_ROW:,} steps in a row", DURATION, large("in_a_row", IN_A_ROW))


def rows(sleepers):
    return [*_speed_rows(), *_asleep_rows(sleepers), *_large_rows()]
