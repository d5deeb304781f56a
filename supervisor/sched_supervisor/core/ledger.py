"""What the core needs of a store. Calls take batches, and all those of one turn commit together."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from sched_protocol.pools import Outcome, Wrote
from sched_protocol.records import Ending, OutputChunk, Progress, RunInfo, RunStatus
from sched_protocol.requests import Selector

from .census import Census
from .model import Job, Lane, Plan, Rank, Run
from .stages import Stage

OLDEST_RUNS = 3
"""Enough to judge an overlap: a retry that the slot replaces, a run, and one that waits for it."""


class StoreError(Exception):
    """The turn is void. If it is `passing`, the store is expected back within moments."""

    def __init__(self, message: str, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing


class RunLedger(Protocol):
    census: Census

    def add(self, runs: Sequence[Run], now: float) -> None:
        """Store new runs, and give them consecutive ids that were never used."""

    def move(
        self, runs: Sequence[Run], stage: Stage, same: Mapping[str, Any], each: Mapping[str, Sequence[Any]]
    ) -> None:
        """Change the stage, with fields that have one value for all and fields that have one for each."""

    def amend(self, run: int, **fields: Any) -> None: ...
    def delete(self, runs: Sequence[Run]) -> None: ...
    def rename(self, old: str, new: str) -> None: ...
    def get(self, ids: Collection[int]) -> list[Run]: ...
    def call_of(self, run: int) -> bytes: ...
    def running(self) -> list[tuple[str, Run]]:
        """With its worker, in the order of dispatch."""

    def heads(self) -> list[tuple[Lane, Rank]]: ...
    def ready(self, lane: Lane, offset: int, limit: int) -> list[Run]: ...
    def next_due(self) -> float | None: ...
    def due(self, now: float, limit: int) -> list[Run]: ...
    def shift_delays(self, seconds: float) -> None:
        """Move the runs that wait for a length of time, but not those that wait for a time of day."""

    def unfinished_of(self, job: str, schedules: Collection[str]) -> list[Run]:
        """Oldest first. Of a backlog, it may give only the first `OLDEST_RUNS` and those that are delayed."""


class Ties(Protocol):
    """What binds runs to one another: dependencies, unique keys and rates."""

    def need(self, runs: Sequence[int], parents: Collection[int]) -> None: ...
    def satisfy(self, parents: Collection[int]) -> None: ...
    def dependents(self, parents: Collection[int]) -> dict[int, int]:
        """Each run that needs one of these, with one that it needs."""

    def parents(self, runs: Collection[int]) -> set[int]:
        """The runs that these still need."""

    def blocked(self, runs: Collection[int]) -> set[int]: ...
    def key_holder(self, job: str, key: str) -> tuple[int, float] | None:
        """The last run with this unique key, and until when it keeps it."""

    def hold_key(self, job: str, key: str, run: int, until: float) -> None: ...
    def rate_marks(self, now: float) -> list[tuple[str, str, float]]:
        """Job, limit key and expiry of each start that still counts against a rate, oldest first."""

    def mark_rates(self, marks: Sequence[tuple[str, str, float]], now: float) -> None: ...


class History(Protocol):
    def add_attempt(self, worker: str, outcome: Outcome) -> None:
        """A success needs none: the run's own fields tell it."""

    def charged(self, run: int, endings: Collection[Ending]) -> int:
        """How many of the run's attempts ended in one of these ways, since it was last forgiven."""

    def forgive(self, runs: Collection[int]) -> None:
        """Stop counting their attempts so far against their retries and crashes."""

    def add_output(self, output: Wrote) -> None: ...
    def output(self, run: int, after: tuple[int, int], limit: int) -> list[OutputChunk]: ...
    def set_progress(self, run: int, progress: Progress) -> None: ...
    def extend_skip(self, run: int, reason: str, slots: int, last_slot: float, now: float) -> bool:
        """False if that run is gone, or was skipped for another reason."""

    def scan(self, selector: Selector, before: int | None, limit: int) -> tuple[list[int], int | None]:
        """Newest first, looking at a bounded number of rows: the matches, and where to go on."""

    def prunable(
        self, job: str, after: int, finished_by: float, now: float, limit: int
    ) -> tuple[list[int], int | None]:
        """Like `scan`, oldest first."""

    def describe(self, ids: Collection[int]) -> list[RunInfo]: ...
    def status(self, run: int) -> RunStatus | None: ...


class PlanLedger(Protocol):
    def put(self, plan: Plan) -> None: ...
    def advance(self, plans: Sequence[Plan]) -> None:
        """Store their progress; rule and arguments are as before."""

    def remove(self, job: str, name: str | None = None) -> int: ...
    def rename(self, old: str, new: str) -> None: ...
    def get(self, job: str, names: Collection[str]) -> list[Plan]: ...
    def stopped(self, job: str, names: Collection[str]) -> list[Plan]:
        """Those of them that have no next slot."""

    def broken(self, limit: int) -> list[Plan]: ...
    def page(self, job: str | None, after: tuple[str, str], limit: int) -> list[Plan]: ...
    def soonest(self, job: str, limit: int) -> list[Plan]: ...
    def summary(self, jobs: Collection[str]) -> dict[str, tuple[int, float | None]]:
        """How many each job has, and the earliest slot."""

    def next_due(self) -> float | None: ...
    def due(self, now: float, limit: int) -> list[Plan]: ...
    def park(self, plans: Sequence[Plan]) -> None:
        """Leave them out of `due` and `next_due`."""

    def unpark(self, jobs: Collection[str], now: float) -> None: ...
    def last_seen(self) -> float | None: ...


class Registry(Protocol):
    def jobs(self) -> list[Job]: ...
    def save_jobs(self, jobs: Collection[Job]) -> None: ...
    def remove_job(self, name: str) -> None: ...
    def pauses(self) -> set[tuple[str, str]]: ...
    def set_paused(self, scope: tuple[str, str], paused: bool) -> None: ...
    def receipt(self, token: bytes) -> bytes | None: ...
    def add_receipt(self, token: bytes, answer: bytes, now: float) -> None: ...
    def prune_receipts(self, before: float) -> bool:
        """Drop a piece. Returns whether there may be more to drop."""


class Ledger(Protocol):
    @property
    def runs(self) -> RunLedger: ...
    @property
    def ties(self) -> Ties: ...
    @property
    def history(self) -> History: ...
    @property
    def plans(self) -> PlanLedger: ...
    @property
    def registry(self) -> Registry: ...

    def shortage(self, incoming: int) -> str | None:
        """Why this many more bytes must be refused, if they must."""
