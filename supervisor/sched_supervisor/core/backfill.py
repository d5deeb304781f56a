"""A backfill queues a run for each past slot of a range, a chunk for each request."""

from itertools import islice, takewhile

from sched_protocol.errors import InvalidRequest
from sched_protocol.limits import MIB
from sched_protocol.records import BackfilledSlot, to_datetime
from sched_protocol.requests import CHUNK, Backfill, BackfillPage
from sched_protocol.schedules import AtStart
from sched_protocol.schedules.calendars.stretches import just_before
from sched_protocol.schedules.coming import Slot, coming_slots
from sched_protocol.text import quoted
from sched_protocol.values import pack_meta

from .core import Core
from .counts import ROW_BYTES
from .model import ScheduleState
from .scheduling.slots import rule_of

MOST_SLOTS = 10_000
_CHUNK_BYTES = 16 * MIB


def backfill(core: Core, request: Backfill) -> BackfillPage:
    if request.end < request.start:
        raise InvalidRequest("the range ends before it starts")
    if request.start > core.clock.wall:
        raise InvalidRequest("the range is in the future, and its slots will fire by themselves")
    spec = core.catalog.find(request.job).spec
    schedule = _schedule_of(core, spec.name, request.schedule)
    size = len(schedule.call) + len(pack_meta(schedule.options.meta) or b"") + ROW_BYTES
    most = min(CHUNK, max(_CHUNK_BYTES // size, 1))
    try:
        slots = _slots(schedule, request.start, min(request.end, core.clock.wall), most + 1)
    except ValueError as error:
        raise InvalidRequest(f"{spec.name} cannot be backfilled: {error}") from None
    cursor = slots.pop() if len(slots) > most else None
    if request.dry_run:
        return BackfillPage([BackfilledSlot(to_datetime(slot), None) for slot in slots], cursor)
    core.space.require(size * len(slots))
    runs = zip(slots, core.schedule_runner.firing.make_up(spec, schedule, slots), strict=True)
    return BackfillPage([BackfilledSlot(to_datetime(slot), run.id) for slot, run in runs], cursor)


def _schedule_of(core: Core, job: str, name: str | None) -> ScheduleState:
    """With no name, it is the one in the job's code, which sorts first, or else the job's only one."""
    if name is not None:
        return core.job_admin.find_schedule(job, name)
    found = core.store.schedules.page(job, ("", ""), 2)
    if not found:
        raise InvalidRequest(f"{job} has no schedule")
    if found[0].name and len(found) > 1:
        raise InvalidRequest(f"{job} has several schedules: name one, such as {quoted(found[0].name)}")
    return found[0]


def _slots(schedule: ScheduleState, start: float, end: float, limit: int) -> list[float]:
    """The first few slots of the range, which is refused as a whole if it has too many."""
    rule, anchor = rule_of(schedule), schedule.anchor
    if rule.counts_from_finish or isinstance(rule, AtStart):
        raise ValueError(f"its schedule ({rule}) has no fixed slots")
    if (first := rule.next_slot(just_before(start), anchor)) is None:
        return []
    if (count := rule.span(first, end, anchor, 0).count) > MOST_SLOTS:
        raise ValueError(f"the range has {count:,} slots, and the limit is {MOST_SLOTS:,}. Split it")
    slots = (slot.at for slot in coming_slots([Slot(first, schedule.name, rule, anchor)]))
    return list(islice(takewhile(lambda at: at <= end, slots), limit))
