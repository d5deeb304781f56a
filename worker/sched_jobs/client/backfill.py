"""A backfill asks for the runs of a range of slots, in chunks that the caller does not see."""

from datetime import datetime

from msgspec.structs import replace

from sched_jobs import checks
from sched_protocol.records import BackfilledSlot
from sched_protocol.requests import Backfill

from .sync_async import Steps, send


def backfill_slots(
    job: str, start: datetime, end: datetime, schedule: str | int | None, dry_run: bool
) -> Steps[list[BackfilledSlot]]:
    name = None if schedule in (None, "") else checks.key(schedule, "schedule")
    first, last = checks.instant(start, "start"), checks.instant(end, "end")
    request = Backfill(checks.name(job, "job"), first, last, name, bool(dry_run))
    slots: list[BackfilledSlot] = []
    while True:
        page = yield from send(request)
        slots += page.slots
        if page.cursor is None:
            return slots
        request = replace(request, start=page.cursor)
