"""Records to put in a store."""

from sched_protocol.schedules import Every
from sched_supervisor.core.model import RunRecord, ScheduleState
from sched_supervisor.store import Store

NOW = 1_800_000_000.25


def run(job="mail", stage="ready", **fields) -> RunRecord:
    usual = {"id": 0, "queue": "default", "priority": 0, "due_at": NOW, "call": b"call"}
    return RunRecord(job=job, stage=stage, **usual | fields)


def add(store: Store, count=1, now=NOW, **fields) -> list[RunRecord]:
    runs = [run(**fields) for _ in range(count)]
    store.runs.add(runs, now)
    return runs


def finish(store: Store, runs: list[RunRecord], stage="succeeded", at=NOW) -> list[RunRecord]:
    store.runs.move(runs, stage, {"finished_at": at}, {})
    return runs


def schedule(job="mail", name="", next_at: float | None = NOW, rule=Every(60.0)) -> ScheduleState:  # noqa: B008
    return ScheduleState(job, name, rule, b"call", NOW - 60, next_at, NOW - 60)


def ids(runs) -> list[int]:
    return [run.id for run in runs]


def counts(store: Store) -> dict[tuple[str, str, str], int]:
    by_job = store.runs.counts.by_job
    return {(job, *group): count for job, groups in by_job.items() for group, count in groups.items()}
