"""DiskSpace decides what may still be stored when the disk is short of room.

New work must leave the whole reserve. Results and output must leave half of it, so that a queue which has
filled the disk can be worked off. The rest is for recording that runs start and end, and for deleting them.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from sched_protocol.errors import StoreFailed, TryAgain
from sched_protocol.limits import MIB
from sched_protocol.pool.backlog import outcome_size
from sched_protocol.pool.messages import Outcome, OutputWritten
from sched_protocol.text import clip
from sched_supervisor.core.model import Gate, RunRecord
from sched_supervisor.core.state import State
from sched_supervisor.core.state.limits import UNLIMITED
from sched_supervisor.core.state.workers import WorkerRecord
from sched_supervisor.core.store import Room

from .trimming import Trimmer

_NEW_WORK_LEAVES = 1.0
_RESULTS_LEAVE = 0.5
"""These are shares of the reserve."""
_WRITES = 2
"""Each byte goes to the database's log, and then to its file."""
_TRIMMING_STEPS = 8
_SMALL_BYTES = 256
"""A result of this size takes little more than the record of its run, and is always stored."""
_CUT_OUTPUT = "\n[... output is missing here: the store's disk was too full ...]\n"


class DiskSpace:
    def __init__(self, state: State, trimmer: Trimmer) -> None:
        self._store = state.store
        self._catalog = state.catalog
        self._workers = state.workers
        self._lanes = state.lanes
        self._clock = state.clock
        self._trimmer = trimmer
        self._trimmed_at: float | None = None
        self._steps_left = 0
        self._outcome_sizes: dict[str, int] = {}
        """It has the size of each job's latest outcome that was not small."""
        self.held: set[str] = set()
        """The jobs whose runs stay queued, as their results would be lost."""

    def shortage(self) -> str | None:
        """Why no new work fits, if none does."""
        room = self._store.room(0)
        return _too_full(room) if room and room.free < room.reserve else None

    def require(self, size: int) -> None:
        """Refuse new work that does not fit. If history is about to make room, the client will resend it."""
        if (lacking := self._make_room(size, _NEW_WORK_LEAVES)) > 0 and (room := self._store.room(0)):
            raise (TryAgain if self._trimmer.request(lacking) else StoreFailed)(_too_full(room))

    @property
    def blocked(self) -> list[str]:
        """The held jobs that would have no room even if nothing were running."""
        return [
            job for job in sorted(self.held) if self._lacking(self._outcome_sizes[job], _RESULTS_LEAVE) > 0
        ]

    def holds(self, job: str) -> bool:
        if job not in self.held and self.startable(job) <= 0:
            self.held.add(job)
        return job in self.held

    def startable(self, job: str) -> int:
        """How many more of its runs may start, if each run is to end like the latest of its job.

        A job with a schedule in its code goes on all the same, as it may be what clears the disk.
        """
        size = self._outcome_sizes.get(job)
        if size is None or self._catalog.spec(job).schedule or (room := self._store.room(size)) is None:
            return UNLIMITED
        if (lacking := _lacking(room, size, _RESULTS_LEAVE)) > 0:
            self._trimmer.request(lacking)
        expected = sum(
            self._outcome_sizes.get(running, 0) * count
            for worker in self._workers.by_id.values()
            for running, count in worker.job_counts().items()
        )
        return -_lacking(room, expected, _RESULTS_LEAVE) // (_WRITES * size)

    def release(self) -> None:
        """Let the held jobs go on that have room again."""
        for job in sorted(self.held):
            if self.startable(job) > 0:
                self.held.remove(job)
                self._lanes.reopen(Gate("disk", job))

    def fit_outcomes(self, worker: WorkerRecord, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        """The outcomes, without the results, tracebacks and long errors that there is no room for."""
        fitted = list(outcomes)
        taken = 0
        for index, outcome in enumerate(outcomes):
            if not (outcome.result or outcome.error):
                continue
            size = outcome_size(outcome) - len(outcome.commands or b"")  # Those cannot be left out.
            if size <= _SMALL_BYTES or not worker.holds(outcome.run, outcome.attempt):
                continue
            self._outcome_sizes[worker.runs[outcome.run].job] = size
            if self.fits_result(taken + size):
                taken += size
            else:
                error = outcome.error or f"the store's disk had no room for its result of {size:,} bytes"
                fitted[index] = replace(outcome, result=None, error=clip(error, _SMALL_BYTES), traceback=None)
        return fitted

    def fits_result(self, size: int) -> bool:
        return self._make_room(size, _RESULTS_LEAVE) <= 0

    def trim_now(self) -> None:
        """A write has found no room at all, so a chunk of history goes, even from the minimum that stays."""
        if self._store.room(0):  # On a server's disk, a deletion frees nothing for a long while.
            self._trimmer.request(1)
            self._trimmer.step()

    def fit_output(self, run: RunRecord, output: OutputWritten) -> OutputWritten | None:
        """The output or, where a stretch of it finds no room, one notice."""
        was_cut = run.output_is_cut
        run.output_is_cut = not self.fits_result(len(output.text))
        if not run.output_is_cut:
            return output
        return None if was_cut else replace(output, text=_CUT_OUTPUT)

    def _make_room(self, size: int, reserve_share: float) -> int:
        """Returns how many bytes are still lacking. A turn trims here only a few times, to stay short."""
        if self._trimmed_at != self._clock.monotonic:
            self._trimmed_at = self._clock.monotonic
            self._steps_left = _TRIMMING_STEPS
        while (lacking := self._lacking(size, reserve_share)) > 0 and self._steps_left:
            self._steps_left -= 1
            self._trimmer.request(lacking)
            # An enqueue can be sent again, but a result that finds no room is lost.
            self._trimmer.step(is_urgent=reserve_share == _RESULTS_LEAVE)
        return lacking

    def _lacking(self, size: int, reserve_share: float) -> int:
        room = self._store.room(size)
        return 0 if room is None else _lacking(room, size, reserve_share)


def _lacking(room: Room, size: int, reserve_share: float) -> int:
    return int(room.reserve * reserve_share) + _WRITES * size - room.free


def _too_full(room: Room) -> str:
    return (
        f"The store's disk is too full for new work: {max(room.free, 0) / MIB:,.1f} MiB of space is free,"
        f" and {room.reserve / MIB:,.1f} MiB is kept for finishing and deleting runs."
    )
