"""These invariants hold a calendar to its day off, and its jitter to delaying runs and nothing else."""

from math import floor

from sched_supervisor.engine import TurnResult

from .broken import require
from .disk import Disk
from .jobs import CALENDAR, CRON_SECONDS
from .world import MIDNIGHT, World


def check_turn(disk: Disk, world: World, result: TurnResult) -> None:
    for change in result.changes:
        for run in (run for run in change.runs if run.job == CALENDAR):
            slot = run.scheduled_for
            require(slot >= MIDNIGHT, f"run {run.id} is for a day off")
            require(slot % CRON_SECONDS == 0, f"run {run.id} is for no slot of its rule")
            if change.milestone == "queued" and run.stage == "delayed":
                world.record("jitter", run.id)
                require(run.due_at < slot + CRON_SECONDS, f"the jitter of run {run.id} passes the next slot")
    # After a step back, the slots of the time that was taken back lie ahead again.
    if "clock set back" not in world.happened:
        early = disk.read(
            "SELECT id FROM runs WHERE job = ? AND stage IN ('delayed', 'ready') AND due_at < scheduled_for",
            CALENDAR,
        )
        require(not early, f"runs {early} are due before their slots")


def check_end(disk: Disk, world: World) -> None:
    ((anchor, next_at),) = disk.read("SELECT anchor, next_at FROM schedules WHERE job = ?", CALENDAR)
    require(world.wall <= next_at, "the calendar has fallen silent")
    rows = disk.read(
        "SELECT scheduled_for, coalesce(last_slot, scheduled_for), coalesce(slots, 1)"
        " FROM runs WHERE job = ?",
        CALENDAR,
    )
    told = sorted(slot for first, last, _ in rows for slot in _slots(first, last + 1))
    start = min([max(floor(anchor / CRON_SECONDS + 1) * CRON_SECONDS, MIDNIGHT), *told])
    require(told == _slots(start, next_at), "the history does not tell of each slot of the calendar once")
    require(len(told) == sum(count for *_, count in rows), "the history miscounts the calendar's slots")


def _slots(start: float, stop: float) -> list[int]:
    return [*range(round(start), round(stop), CRON_SECONDS)]
