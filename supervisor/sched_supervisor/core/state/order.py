"""The order says which lane a worker takes from next, in time that barely grows with their number.

The highest priority goes first. Within it, slots go before the queue, then the job that has had least of the
workers' time, and then that job's lane that has had least. Each kind of worker shares out its own time.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from msgspec import Struct

from sched_protocol.jobs import Sharing
from sched_supervisor.core.model import Gate, Lane, Rank

from .line import Line, Place
from .shares import Account, Shares, SlotLead
from .workers import WorkerKind

SHARINGS: tuple[Sharing, ...] = ("sync", "async", "alone")


class Route(NamedTuple):
    """A route groups the lanes that the same workers can take, so that none has to look past a lane."""

    kinds: tuple[WorkerKind, ...]
    sharing: Sharing
    is_slot: bool


class Entry(Struct, eq=False):
    """This is a lane that has ready runs."""

    lane: Lane
    head: Rank
    """No run of the lane ranks before this, though the run itself may be gone."""
    since: int
    """Lanes are numbered as they begin to wait, and again after each take. The lower number wins a tie."""
    seat: "tuple[_Group, Account] | None" = None
    """It is None while the lane is out of the order."""
    held_at: tuple[Gate, Route] | None = None
    counts_as_slot: bool = False
    refused_at: float | None = None
    """When a limit first refused it since its last take, on the monotonic clock."""

    @property
    def is_slot(self) -> bool:
        return self.lane.is_slot or self.counts_as_slot

    @property
    def seniority(self) -> Place:
        """At a gate, the highest priority goes first, and then the lane that has waited longest."""
        return self.head[0], self.since


class _Jobs:
    """These are the jobs whose slots, or whose other runs, wait for one kind of worker."""

    def __init__(self) -> None:
        self.shares = Shares()
        self.lines = {sharing: Line[_Group]() for sharing in SHARINGS}

    def first(self, sharings: Collection[Sharing]) -> "tuple[Place, int, _Group] | None":
        if not self.shares.waiting:
            return None
        return min([line.first() for sharing in sharings if (line := self.lines[sharing])], default=None)


@dataclass(slots=True)
class _Demand:
    """This is all that waits for one kind of worker."""

    slots: _Jobs = field(default_factory=_Jobs)
    queue: _Jobs = field(default_factory=_Jobs)
    lead: SlotLead = field(default_factory=SlotLead)


class _Group(Struct, eq=False):
    """A group is the lanes of one job on one route."""

    key: tuple[str, Route]
    accounts: dict[_Jobs, Account]
    """It has one with each kind of worker."""
    lanes: Line[Entry]
    shares: Shares


class Candidate(Struct, gc=False):
    """This is the lane that is first for a kind of worker."""

    entry: Entry
    route: Route
    kind: WorkerKind
    is_filler: bool = False
    """It fills the places of a worker that has just begun, perhaps ahead of a job that needs one empty."""


class Charge(Struct, gc=False):
    """This records who was charged for a take, so that the true time can replace the expected one."""

    lane: Lane
    group_key: tuple[str, Route]
    accounts: tuple[tuple[Shares, Account], ...]


class Order:
    def __init__(self) -> None:
        self._groups: dict[tuple[str, Route], _Group] = {}
        self._demands: defaultdict[WorkerKind, _Demand] = defaultdict(_Demand)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def first(self, kind: WorkerKind, sharings: Collection[Sharing] = SHARINGS) -> Candidate | None:
        demand = self._demands[kind]
        slots, queue = demand.slots.first(sharings), demand.queue.first(sharings)
        if slots and queue:
            ahead = _priority(queue) - _priority(slots)
            queue_goes = ahead > 0 or (ahead == 0 and demand.lead.owed > 0)
            slots = None if queue_goes else slots
        if (first := slots or queue) is None:
            return None
        group = first[2]
        return Candidate(group.lanes.first()[2], group.key[1], kind)

    def entries_from(self, first: Candidate) -> Iterator[Entry]:
        for group in self._jobs(first.kind, first.route.is_slot).lines[first.route.sharing]:
            yield from group.lanes

    def is_untried(self, first: Candidate) -> bool:
        """Whether the lane is new and has rivals. It then gives one run, so that none waits long."""
        assert first.entry.seat is not None
        group, account = first.entry.seat
        rivals = max(group.shares.waiting, self._jobs(first.kind, first.route.is_slot).shares.waiting)
        return account.is_new and rivals > 1

    def add(self, entry: Entry, route: Route) -> None:
        key = entry.lane.job, route
        if (group := self._groups.get(key)) is None:
            rivals = [self._jobs(kind, route.is_slot) for kind in route.kinds]
            accounts = {jobs: jobs.shares.join(key) for jobs in rivals}
            group = self._groups[key] = _Group(key, accounts, Line(), Shares())
        entry.seat = group, group.shares.join(entry.lane)
        self.update(entry)

    def update(self, entry: Entry) -> None:
        """Move the lane to the place that its head and its account now give it."""
        if entry.seat:
            group, account = entry.seat
            was_first = bool(group.lanes) and group.lanes.first()[2] is entry
            group.lanes.put(entry, (entry.head[0], account.used, not account.is_new, entry.since))
            if was_first or group.lanes.first()[2] is entry:
                self._place(group)

    def remove(self, entry: Entry) -> None:
        if entry.seat is None:
            return
        group, account = entry.seat
        entry.seat = None
        group.lanes.remove(entry)
        group.shares.leave(account)
        if group.lanes:
            self._place(group)
            return
        del self._groups[group.key]
        for jobs, account in group.accounts.items():
            jobs.lines[group.key[1].sharing].remove(group)
            jobs.shares.leave(account)
            if not jobs.shares.waiting:  # With nobody left to owe time to, all debts lapse.
                jobs.shares = Shares()

    def charge(self, first: Candidate, seconds: float) -> Charge:
        """Charge for a take from the lane that `first` named. The lane must then be updated or removed."""
        entry, is_slot = first.entry, first.route.is_slot
        assert entry.seat is not None
        group, lane_account = entry.seat
        jobs = self._jobs(first.kind, is_slot)
        job_account = group.accounts[jobs]
        ahead = inf if first.is_filler else job_account.last if lane_account.is_new else 0.0
        jobs.shares.charge(job_account, seconds, ahead)
        group.shares.charge(lane_account, seconds)
        demand = self._demands[first.kind]
        if rival := self._jobs(first.kind, not is_slot).first(SHARINGS):
            if _priority(rival) == -entry.head[0]:
                demand.lead.charge(is_slot, seconds)
        elif demand.lead.takes:
            demand.lead = SlotLead()
        return Charge(entry.lane, group.key, ((jobs.shares, job_account), (group.shares, lane_account)))

    def correct(self, charge: Charge, seconds: float, entry: Entry | None) -> None:
        """`entry` is the lane's, if it has ready runs."""
        for shares, account in charge.accounts:
            shares.correct(account, seconds)
        if entry:
            self.update(entry)
        if group := self._groups.get(charge.group_key):
            self._place(group)

    def _jobs(self, kind: WorkerKind, is_slot: bool) -> _Jobs:
        demand = self._demands[kind]
        return demand.slots if is_slot else demand.queue

    def _place(self, group: _Group) -> None:
        """For a new lane a job goes one take early, so that a quiet key does not wait for all other jobs."""
        (priority, _, is_old, since), _, _ = group.lanes.first()
        for jobs, account in group.accounts.items():
            used = account.used if is_old else account.used - account.last
            jobs.lines[group.key[1].sharing].put(
                group, (priority, used, is_old and not account.is_new, since)
            )


def _priority(item: tuple[Place, int, _Group]) -> float:
    return -item[0][0]
