"""Workers that have a tracer are told more of each run than its job needs. The others are spared that."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sched_protocol.pool.messages import RunDetails, Task
from sched_protocol.schedules import Schedule
from sched_protocol.schedules.zones import zone, zone_name
from sched_supervisor.core.model import RunRecord
from sched_supervisor.core.state import State


def add_details(state: State, tasks: Sequence[tuple[Task, RunRecord]]) -> None:
    rules = _rules_of(state, (run for _, run in tasks))
    for task, run in tasks:
        task.details = RunDetails(run.queue, run.due_at, run.schedule, rules.get((run.job, run.schedule)))


def _rules_of(state: State, runs: Iterable[RunRecord]) -> dict[tuple[str, str | None], Schedule]:
    """By job and schedule. Each rule names its zone, as a worker's machine may be in another."""
    names: defaultdict[str, set[str]] = defaultdict(set)
    for run in runs:
        if run.schedule is not None:
            names[run.job].add(run.schedule)
    rules: dict[tuple[str, str], Schedule | None] = {}
    for job, of_job in names.items():
        rules[job, ""] = state.catalog.spec(job).schedule
        if stored := of_job - {""}:
            rules |= {schedule.key: schedule.rule for schedule in state.store.schedules.get(job, stored)}
    local = local_zone_name() if rules else None
    return {key: rule.in_zone(local) for key, rule in rules.items() if rule}


def local_zone_name() -> str | None:
    try:
        name = zone_name(zone(None))
    except ValueError:  # as when /etc/localtime is a copy of a zone's file
        return None
    return None if name == "localtime" else name  # which means another zone on another machine
