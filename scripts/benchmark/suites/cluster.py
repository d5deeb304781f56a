"""What a run costs the supervisor when its workers are remote."""

from dataclasses import replace

from benchmark.rows import CPU, Metric, Row
from benchmark.trials import Trial

COST = Metric("cpu_microseconds", "µs a run")
CEILING = Metric("runs_per_core_second", "runs/s", higher_is_better=True)
STORES = {"sqlite": ("SQLite", "ours"), "postgres": ("PostgreSQL", "ours-postgres")}
LOADS = {"batched": "no-op jobs, in batches", "single": "100 ms jobs, one at a time"}


def rows(pools, workers):
    for name, (store, system) in STORES.items():
        trial = Trial(system, "cluster.cost", {"pools": pools, "workers": workers})
        yield Row(name, f"{store}: supervisor's CPU, {pools * workers} idle workers", CPU, trial)
        for load, jobs in LOADS.items():
            yield Row(
                name, f"{store}: supervisor's CPU, {jobs}", replace(COST, key=f"{load}_{COST.key}"), trial
            )
            yield Row(
                name,
                f"{store}: so one core would carry",
                replace(CEILING, key=f"{load}_{CEILING.key}"),
                trial,
            )
