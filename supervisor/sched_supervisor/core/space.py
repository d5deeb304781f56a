"""Decides what may still be stored when the disk is short of room.

New work must leave the whole reserve. Results and output must leave half of it, so that a queue which has
filled the disk can be worked off. The rest is for recording that runs start and end, and for deleting them.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from sched_protocol.errors import StoreFailed, TryAgain
from sched_protocol.limits import MIB
from sched_protocol.pools import Outcome, Wrote

from .clock import Clock
from .ledger import Ledger
from .model import Run
from .roster import Worker
from .trimming import Trimmer

_NEW_WORK_LEAVES, _RESULTS_LEAVE = 1.0, 0.5
"""These are shares of the reserve."""
_SMALL_BYTES = 256
"""A result of this size takes little more than the record of its run, and is always stored."""
_CUT_OUTPUT = "\n[... output is missing here: the store's disk was too full ...]\n"


class Space:
    def __init__(self, ledger: Ledger, trimmer: Trimmer, clock: Clock) -> None:
        self._ledger, self._trimmer, self._clock = ledger, trimmer, clock
        self._trimmed_at: float | None = None
        self._result_sizes: dict[str, int] = {}
        """Of each job's latest result that was not small."""

    def shortage(self, size: int = 0) -> str | None:
        """Why new work of this size does not fit."""
        room = self._ledger.room(0)
        if room is None or room.free - 2 * size >= room.reserve:
            return None
        return (
            f"The store's disk is too full for new work: {max(room.free, 0) / MIB:,.1f} MiB of space is free,"
            f" and {room.reserve / MIB:,.1f} MiB is kept for finishing and deleting runs."
        )

    def require(self, size: int) -> None:
        """Refuse new work that does not fit. If history is about to make room, the client will resend it."""
        if (lacking := self._make_room(size, _NEW_WORK_LEAVES)) > 0 and (cause := self.shortage(size)):
            raise (TryAgain if self._trimmer.request(2 * size, lacking) else StoreFailed)(cause)

    def has_room_for(self, job: str) -> bool:
        """Whether another result like the job's latest would fit. If not, history is asked to give way."""
        size = self._result_sizes.get(job)
        if size is None or (lacking := self._lacking(size, _RESULTS_LEAVE)) <= 0:
            return True
        self._trimmer.request(2 * size, lacking)
        return False

    def fit_outcomes(self, worker: Worker, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        """The outcomes, without the results and tracebacks that there is no room for."""
        fitted, taken = list(outcomes), 0
        for index, outcome in enumerate(outcomes):
            size = len(outcome.result or outcome.traceback or b"")
            if size <= _SMALL_BYTES or not worker.holds(outcome.run, outcome.attempt):
                continue
            if outcome.ending == "succeeded":
                self._result_sizes[worker.runs[outcome.run].job] = size
            if self._make_room(taken + size, _RESULTS_LEAVE) <= 0:
                taken += size
            else:
                error = outcome.error or f"the store's disk had no room for its result of {size:,} bytes"
                fitted[index] = replace(outcome, result=None, error=error, traceback=None)
        return fitted

    def fit_output(self, run: Run, output: Wrote) -> Wrote | None:
        """The output or, where a stretch of it finds no room, one notice."""
        was_cut = run.output_is_cut
        run.output_is_cut = self._make_room(len(output.text), _RESULTS_LEAVE) > 0
        if not run.output_is_cut:
            return output
        return None if was_cut else replace(output, text=_CUT_OUTPUT)

    def _make_room(self, size: int, reserve_share: float) -> int:
        """Returns how many bytes are still lacking. A turn trims here only once, to stay short."""
        lacking = self._lacking(size, reserve_share)
        if lacking > 0 and self._trimmed_at != self._clock.monotonic:
            self._trimmed_at = self._clock.monotonic
            self._trimmer.request(2 * size, lacking)
            self._trimmer.step()
            lacking = self._lacking(size, reserve_share)
        return lacking

    def _lacking(self, size: int, reserve_share: float) -> int:
        room = self._ledger.room(size)
        # It is written twice: to the database's log, and then to its file.
        return 0 if room is None else int(room.reserve * reserve_share) + 2 * size - room.free
