"""New ready runs, kept at hand so that their dispatch need not read them back."""

from collections.abc import Sequence

from sched_protocol.limits import MIB

from ..core.model import Lane, Run

MOST_BYTES = 8 * MIB
_RUN_BYTES = 512
"""What a run takes here, beside its arguments."""


class Arrivals:
    """For a job and queue it has all of the ready runs, which are then alike, or none."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str], tuple[Sequence[Run], int]] = {}
        self._size = 0

    def keep(self, job: str, queue: str, runs: Sequence[Run]) -> None:
        size = sum([_RUN_BYTES + len(run.call or b"") for run in runs])
        if self._size + size <= MOST_BYTES:
            self._kept[job, queue] = runs, size
            self._size += size

    def of(self, lane: Lane) -> Sequence[Run] | None:
        """None if the store must be asked."""
        if kept := self._kept.get((lane.job, lane.queue)):
            runs = kept[0]
            if runs[0].limit_key == lane.limit_key and runs[0].alone == lane.alone:
                return runs
        return None

    def drop(self, job: str, queue: str) -> None:
        if kept := self._kept.pop((job, queue), None):
            self._size -= kept[1]

    def clear(self) -> None:
        self._kept.clear()
        self._size = 0
