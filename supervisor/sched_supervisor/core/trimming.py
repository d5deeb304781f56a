"""Deletes history ahead of its time, when it has passed `keep_bytes` or the disk is short of room."""

from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heapreplace
from math import inf

from sched_protocol.limits import MIB

from .census import ROW_BYTES
from .clock import Clock
from .ledger import Ledger
from .pruning import oldest_first

_FLOOR_BYTES = 16 * MIB
_YOUNG_SECONDS = 60.0
_HEADROOM = 1.5
"""Trimming begins at this many times the reserve, so that new work seldom has to wait for it."""
_PIECES_AT_A_TIME = 4
_REST_FACTOR = 10
"""After a pass that fell short, it rests this many times as long as that took."""
_LOOK_SECONDS = 0.5
_RECOUNT_SECONDS = 30.0


class Trimmer:
    """The job with the most history gives way first, and its oldest runs first.

    A floor of history stays, as there is little to gain from it. So does a floor of each job's young runs,
    whose results clients may be about to read.
    """

    def __init__(
        self,
        ledger: Ledger,
        clock: Clock,
        delete: Callable[[list[int]], None],
        keep_bytes: int,
        keep_for: float,
    ) -> None:
        self._ledger, self._census, self._clock, self._delete = ledger, ledger.runs.census, clock, delete
        self._keep_bytes, self._young = keep_bytes, min(keep_for, _YOUNG_SECONDS)
        self._floor = min(_FLOOR_BYTES, keep_bytes)
        self._pass: Iterator[bool] | None = None
        self._began_at = self._ended_at = -inf
        self._history_seen, self._next_look = 0, -inf
        self._fell_short = False
        self._wanted = 0
        """Bytes of room that somebody waits for, beyond the reserve."""
        self._ceiling = inf
        self._needed: dict[str, int] = {}
        """By job, the bytes that cannot go. They do not count against `keep_bytes`."""

    @property
    def trimming(self) -> bool:
        return self._pass is not None

    def request(self, wanted: int, lacking: int) -> bool:
        """Aim for this much room beyond the reserve. Returns whether what is lacking is likely to come."""
        if lacking > self._census.history_bytes - self._floor:
            return False  # The history would go in vain.
        self._wanted = max(self._wanted, wanted)
        if not self._fell_short:
            self._next_look = -inf
        return not self._fell_short

    def force(self) -> None:
        """A write has found no room at all, so a piece goes even from the floor."""
        if self._ledger.room(0):  # On a server's disk, a deletion frees nothing for a long while.
            self._ceiling, self._next_look = self._census.history_bytes - 1, -inf
            self.step()
            self._ceiling = inf

    def step(self) -> None:
        now = self._clock.monotonic
        if self._pass is None:
            if not self._is_due(now):
                return
            self._pass, self._began_at = self._pieces(), now
        for count, has_deleted in enumerate(self._pass, 1):
            if has_deleted or count == _PIECES_AT_A_TIME:
                return
        self._fell_short = self._excess() > 0
        self._pass, self._ended_at, self._wanted = None, now, 0

    def _is_due(self, now: float) -> bool:
        """Most turns leave the history as it was, and are spared a look at the disk."""
        if self._census.history_bytes == self._history_seen and now < self._next_look:
            return False
        if self._fell_short and now < self._ended_at + _REST_FACTOR * (self._ended_at - self._began_at):
            return False
        self._history_seen, self._next_look = self._census.history_bytes, now + _LOOK_SECONDS
        if now > self._ended_at + _RECOUNT_SECONDS:
            self._needed.clear()
        if self._excess() <= 0:
            self._fell_short, self._wanted = False, 0
            return False
        return True

    def _excess(self) -> float:
        """How many bytes of history should go."""
        history = self._census.history_bytes
        excess = history - min(self._keep_bytes + sum(self._needed.values()), self._ceiling)
        if room := self._ledger.room(0):
            self._floor = min(self._floor, room.reserve // 4)
            lacking = _HEADROOM * room.reserve + self._wanted - room.free
            excess = max(excess, min(lacking, history - self._floor))
        return excess

    def _pieces(self) -> Iterator[bool]:
        """Yields whether each piece has deleted anything."""
        while self._ledger.dependencies.prune():
            yield False
        weight = self._census.history_bytes_of
        jobs = [(-size, job, self._trim(job)) for job in self._census.by_job if (size := weight(job))]
        heapify(jobs)
        while jobs and self._excess() > 0:
            _, job, pieces = jobs[0]
            if (has_deleted := next(pieces, None)) is None:
                heappop(jobs)
            else:
                heapreplace(jobs, (-weight(job), job, pieces))
            yield bool(has_deleted)

    def _trim(self, job: str) -> Iterator[bool]:
        for age in self._young, 0.0:
            later, needed = self._census.history_bytes_of(job), 0
            for piece in oldest_first(self._ledger, self._clock, job, age):
                # A little more goes than must, or each turn would delete a few runs.
                left, doomed = self._excess() + self._floor / 8, []
                for run in piece:
                    size = ROW_BYTES + run.size
                    later -= size
                    is_old = run.finished_at <= self._clock.wall - self._young
                    if run.is_needed:
                        needed += size
                    elif left > 0 and (is_old or (not age and later >= self._floor)):
                        left -= size
                        doomed.append(run.id)
                self._needed[job] = max(self._needed.get(job, 0), needed)
                self._delete(doomed)
                yield bool(doomed)
