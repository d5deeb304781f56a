"""The trimmer deletes history early, when it has passed `keep_bytes` or the disk is short of room."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from heapq import heapify, heappop, heapreplace
from math import inf

from sched_protocol.limits import MIB
from sched_supervisor.core.counts import ROW_BYTES
from sched_supervisor.core.state import State

from .pruning import oldest_first

_MINIMUM_BYTES = 16 * MIB
_YOUNG_SECONDS = 60.0
_YOUNG_SECONDS_IF_URGENT = 2.0
_HEADROOM = 1.5
"""Trimming begins at this many times the reserve, so that new work seldom has to wait for it."""
_CHUNKS_AT_A_TIME = 4
_REST_FACTOR = 10
"""After a pass that fell short, it rests this many times as long as that took."""
_LOOK_SECONDS = 0.5
_RECOUNT_SECONDS = 30.0


@dataclass(slots=True)
class _Pinned:
    """Nothing can go of a job's history up to this id, and that part has this size."""

    last_id: int = 0
    size: int = 0


class Trimmer:
    """The trimmer deletes history early, from the oldest runs of the job that has the most.

    A minimum of history stays unless somebody waits for that very room. So does as much of each job's young
    runs, whose results clients may be about to read. What cannot go does not count against `keep_bytes`.
    """

    def __init__(
        self, state: State, delete: Callable[[list[int]], None], keep_bytes: int, keep_for: float
    ) -> None:
        self._store = state.store
        self._counts = state.store.runs.counts
        self._clock = state.clock
        self._delete = delete
        self._keep_bytes = keep_bytes
        self._keep_for = keep_for
        room = state.store.room(0)
        self._minimum = min(_MINIMUM_BYTES, keep_bytes, room.reserve // 4 if room else inf)
        self._ceiling = inf
        """The history must come down to this for those who wait."""
        self._pinned: defaultdict[str, _Pinned] = defaultdict(_Pinned)
        self._pass: Iterator[bool] | None = None
        self._fell_short = False
        self._history_seen = 0
        self._began_at = self._rest_until = self._next_look = self._next_recount = -inf

    @property
    def trimming(self) -> bool:
        return self._pass is not None

    def request(self, lacking: int) -> bool:
        """Somebody waits for this much more room. Returns whether it is likely to come."""
        if lacking > self._counts.history_bytes:
            return False  # The history would go in vain.
        self._ceiling = min(self._ceiling, self._counts.history_bytes - lacking)
        if not self._fell_short:
            self._next_look = -inf
        return not self._fell_short

    def step(self, is_urgent: bool = False) -> None:
        now = self._clock.monotonic
        if is_urgent:
            self._rest_until = self._next_look = -inf
        if self._pass is None:
            if not self._is_due(now):
                return
            self._pass = self._chunks()
            self._began_at = now
        for count, has_deleted in enumerate(self._pass, 1):
            if has_deleted or count == _CHUNKS_AT_A_TIME:
                return
        self._fell_short = self._excess() > 0
        if self._fell_short:
            self._rest_until = now + _REST_FACTOR * (now - self._began_at)
        self._pass = None
        self._ceiling = inf

    def _is_due(self, now: float) -> bool:
        """Most turns leave the history as it was, and are spared a look at the disk."""
        is_unchanged = self._counts.history_bytes == self._history_seen
        if now < self._rest_until or (is_unchanged and now < self._next_look):
            return False
        self._history_seen = self._counts.history_bytes
        self._next_look = now + _LOOK_SECONDS
        if now >= self._next_recount:
            self._pinned.clear()
            self._next_recount = now + _RECOUNT_SECONDS
        if self._excess() > 0:
            return True
        self._fell_short = False
        self._ceiling = inf
        return False

    def _excess(self) -> float:
        """How many bytes of history should go."""
        history = self._counts.history_bytes
        pinned = sum(each.size for each in self._pinned.values())
        excess = history - min(self._keep_bytes + pinned, self._ceiling)
        if room := self._store.room(0):
            excess = max(excess, min(_HEADROOM * room.reserve - room.free, history - self._minimum))
        return excess

    def _chunks(self) -> Iterator[bool]:
        """Yields whether each chunk has deleted anything."""
        while self._store.dependencies.prune():
            yield False
        jobs = [(-size, job, self._trim(job)) for job in self._counts.by_job if (size := self._weight(job))]
        heapify(jobs)
        while jobs and self._excess() > 0:
            _, job, chunks = jobs[0]
            if (has_deleted := next(chunks, None)) is None:
                heappop(jobs)
            else:
                heapreplace(jobs, (-self._weight(job), job, chunks))
            yield bool(has_deleted)

    def _weight(self, job: str) -> int:
        pinned = self._pinned.get(job)
        return self._counts.history_bytes_of(job) - (pinned.size if pinned else 0)

    def _trim(self, job: str) -> Iterator[bool]:
        """First its old runs go, and then the young ones that have the minimum of later runs behind them."""
        young = min(self._keep_for, _YOUNG_SECONDS if self._ceiling == inf else _YOUNG_SECONDS_IF_URGENT)
        pinned = self._pinned[job]
        for age in young, 0.0:
            later = self._weight(job)
            has_spared = False
            for chunk in oldest_first(self._store, self._clock, job, age, pinned.last_id):
                # A little more goes than must, or each turn would delete a few runs.
                left = self._excess() + self._minimum / 8
                ids = []
                for run in chunk:
                    size = ROW_BYTES + run.size
                    later -= size
                    is_old = run.finished_at <= self._clock.wall - young
                    may_go = is_old or (not age and later >= self._minimum)
                    if run.is_pinned:
                        if not has_spared:
                            pinned.last_id = run.id
                            pinned.size += size
                    elif may_go and left > 0:
                        left -= size
                        ids.append(run.id)
                    else:
                        has_spared = True
                self._delete(ids)
                yield bool(ids)
