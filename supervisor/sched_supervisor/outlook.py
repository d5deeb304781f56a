"""An outlook says when a job or a schedule fires next, or what keeps it from firing.

The commands and the dashboard both go by it, so that they agree.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, tzinfo
from itertools import islice
from shlex import quote
from time import time
from typing import Literal, NamedTuple

from sched_protocol.records import JobInfo, QueueInfo, ScheduleInfo, Status
from sched_protocol.schedules import Calendar, Once, Schedule
from sched_protocol.schedules.calendars.stretches import just_before
from sched_protocol.schedules.zones import offset_at
from sched_supervisor.formatting import WITH_ZONE, local, zone

_DAYS_OFF = 3


class Pause(NamedTuple):
    text: str
    command: str
    """This command lifts it."""


class Outlook(NamedTuple):
    at: datetime | None = None
    """The next slot, unless it is held."""
    state: Literal["paused", "held", "skipping"] | None = None
    cause: str = ""

    @property
    def is_held(self) -> bool:
        return self.state in ("paused", "held")


class Outlooks:
    """A job's or a schedule's record lacks the wider pauses and the supervisor's zone, which this adds."""

    def __init__(self, status: Status, queues: list[QueueInfo]) -> None:
        self.status = status
        self.queues = queues
        self.paused_queues = {queue.name for queue in queues if queue.paused}

    def pauses(self, job: JobInfo | None, queue: str | None = None) -> Iterator[Pause]:
        """The pauses that hold the job's runs in this queue, or else in the job's own."""
        queue = queue or (job.spec.queue if job else None)
        if self.status.paused:
            yield Pause("Everything is paused", "sched resume")
        if job and job.paused:
            yield Pause("The job is paused", f"sched resume {quote(job.name)}")
        # While everything is paused, a queue's own pause cannot be told from that.
        if queue in self.paused_queues and not self.status.paused:
            yield Pause(f"Queue {queue} is paused", f"sched resume --queue {quote(queue)}")

    def pause_of(self, job: JobInfo, queue: str | None = None) -> str:
        """The first of those in a sentence, or no text. The job's state hides it while a run goes on."""
        return next((f"{pause.text}." for pause in self.pauses(job, queue)), "")

    def of_job(self, job: JobInfo) -> Outlook:
        if cause := self.pause_of(job):
            return Outlook(None, "paused", cause)
        if job.paused_schedules == job.schedules > 0:
            return Outlook(None, "paused", "Each schedule is paused by itself.")
        if job.has_only_held_schedules:
            return Outlook(None, "held")
        return Outlook(job.next_at, "skipping" if job.is_skipping else None)

    def of_schedule(self, job: JobInfo, schedule: ScheduleInfo) -> Outlook:
        if (cause := self.pause_of(job, schedule.options.queue)) or schedule.paused:
            return Outlook(None, "paused", cause)
        if schedule.rule is None:
            return Outlook(None, "held", "It has stopped until it is stored again.")
        if schedule.hold:
            return Outlook(None, "held", f"It cannot run: {schedule.hold}.")
        if schedule.is_skipping:
            return Outlook(schedule.next_at, "skipping", "Its slots are skipped until its last run finishes.")
        if schedule.next_at is None and schedule.rule.counts_from_finish:
            return Outlook(cause="The next slot is set when its run finishes.")
        return Outlook(schedule.next_at)

    def rule_in_words(self, rule: Schedule | None, is_short: bool = False) -> str:
        with suppress(ValueError, OverflowError):  # A bad stored row must still be listed.
            if isinstance(rule, Once):
                return f"{'once' if is_short else 'Once,'} at {local(rule.at, WITH_ZONE)}"
            if rule:
                rule = rule.in_zone(self.status.zone)
                return str(rule) if is_short else rule.describe()
        return "The stored rule cannot be read"

    def zone_of(self, schedule: ScheduleInfo | None) -> tzinfo | None:
        """The zone whose clocks the schedule follows. An interval has none."""
        with suppress(ValueError):  # Its zone may be unknown.
            if schedule and schedule.rule:
                return schedule.rule.in_zone(self.status.zone).own_zone
        return None

    def own_time(self, schedule: ScheduleInfo, slot: datetime) -> str:
        return time_in(self.zone_of(schedule), slot.timestamp())

    def days_off(self, schedule: ScheduleInfo, slot: datetime | None = None) -> Iterator[str]:
        """Sentences on the days that its calendar moves to this slot, or else leaves out before its next."""
        if isinstance(schedule.rule, Calendar) and (until := slot or schedule.next_at):
            after = just_before(slot.timestamp()) if slot else time()
            rule = schedule.rule.in_zone(self.status.zone)
            with suppress(ValueError):  # Its holidays may be unknown.
                days = rule.left_out(after, until.timestamp(), schedule.anchor.timestamp())
                for day, reason, moved_to in islice(days, _DAYS_OFF):
                    fate = f"moves to {moved_to:%a %d %b}" if moved_to else "is left out"
                    yield f"{day:%a %d %b} {fate}, as it is {reason}."


def time_in(own: tzinfo | None, slot: float) -> str:
    """The slot's time in a schedule's own zone, or nothing if the reader's clocks show the same."""
    differs = own and offset_at(own, slot) != offset_at(zone(), slot)
    return local(slot, "%a %H:%M %Z", own) if differs else ""
