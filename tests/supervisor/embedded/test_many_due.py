"""A Scheduler's calls finish their work, though the engine bounds each turn."""

from sched_supervisor import Scheduler
from sched_supervisor.core.dispatch.ready_runs import LOCAL_ROUND_READS


def test_one_tick_names_more_jobs_than_a_round_of_dispatch_reads():
    scheduler, names = Scheduler(), [f"job {number}" for number in range(LOCAL_ROUND_READS + 100)]
    for name in names:
        scheduler.add_job(name)

    assert scheduler.tick() == names
