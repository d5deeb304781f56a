"""Keeps the history bounded, a piece at a time."""

from collections.abc import Callable, Iterator, Sequence

from sched_protocol.requests import PIECE

from .catalog import Catalog
from .clock import Clock
from .ledger import Ledger
from .model import Run
from .stages import PRUNABLE, TRANSITIONS

RECEIPT_SECONDS = 300.0
"""How long a request can be resent without being repeated. Clients give up sooner."""
_LONGEST_REST = 30.0


class Pruner:
    def __init__(
        self,
        ledger: Ledger,
        catalog: Catalog,
        clock: Clock,
        delete: Callable[[Sequence[Run]], None],
        keep_runs: int,
        keep_for: float,
    ) -> None:
        self._ledger, self._catalog, self._clock, self._delete = ledger, catalog, clock, delete
        self._keep_runs, self._keep_for = keep_runs, keep_for
        self._rest = min(max(keep_for / 2, 1.0), _LONGEST_REST)
        self._next_sweep = clock.monotonic + self._rest
        self._sweep: Iterator[bool] | None = None

    @property
    def sweeping(self) -> bool:
        return self._sweep is not None

    def step(self) -> None:
        if self._sweep is None and self._clock.monotonic >= self._next_sweep:
            self._sweep = self._pieces()
        if self._sweep is not None and not next(self._sweep, False):
            self._sweep, self._next_sweep = None, self._clock.monotonic + self._rest

    def _pieces(self) -> Iterator[bool]:
        census = self._ledger.runs.census
        while self._ledger.registry.prune_receipts(self._clock.wall - RECEIPT_SECONDS):
            yield True
        if sum(census.by_stage.values()) > self._keep_runs:
            for job in list(census.by_job):
                cursor: int | None = 0
                while cursor is not None and (excess := census.count(job, PRUNABLE) - self._keep_runs) > 0:
                    now = self._clock.wall
                    ids, cursor = self._ledger.history.prunable(
                        job, cursor, now - self._keep_for, now, min(excess, PIECE)
                    )
                    self._delete(self._ledger.runs.get(ids))
                    yield True
        for name in [name for name, job in self._catalog.jobs.items() if not job.sources]:
            if not census.count(name, TRANSITIONS) and not self._ledger.plans.soonest(name, 1):
                self._catalog.remove(name)
