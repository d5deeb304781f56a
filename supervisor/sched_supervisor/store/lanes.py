"""Reads the ready runs, lane by lane, at a cost that does not depend on how many there are."""

from collections.abc import Iterable

from msgspec.structs import replace

from ..core.model import Lane, Rank, Run
from .arrivals import Arrivals
from .database import Database, Row
from .schema import READY

_COLUMNS = ("job", "queue", "limit_key", "alone")
_BEFORE_ALL = (-(2**63), 0)
_FLOORS = 1000


class LaneReader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._floors: dict[Lane, Rank] = {}
        """No run of the lane ranks before this. Until it is vacuumed, PostgreSQL's index keeps an entry for
        every run that has left, and a read from the start would have to pass them all."""
        self._arrivals = Arrivals()

    def admit(self, runs: Iterable[Run]) -> None:
        """Must hear of each run that turns ready, unless one that ranks before it in its lane has."""
        if self._floors:
            for run in runs:
                if run.rank < self._floors.get(lane := run.lane, _BEFORE_ALL):
                    self._floors[lane] = run.rank

    def forget(self) -> None:
        self._floors.clear()
        self._arrivals.clear()

    def heads(self) -> list[tuple[Lane, Rank]]:
        heads, row = [], self._first("", 0)
        while row:
            job, queue, key, alone, niceness, run_id = row
            heads.append((Lane(job, queue, key, bool(alone)), (niceness, run_id)))
            row = self._next_head(row)
        return heads

    def ready(self, lane: Lane, offset: int, limit: int) -> list[Run]:
        if arrived := self._arrivals.of(lane):
            runs = [replace(run) for run in arrived[offset : offset + limit]]  # copies, as a read gives
        else:
            runs = self._read(lane, offset, limit)
        if runs and not offset:
            if len(self._floors) >= _FLOORS:
                self._floors.clear()
            self._floors[lane] = runs[0].rank
        return runs

    def _read(self, lane: Lane, offset: int, limit: int) -> list[Run]:
        job, queue, key, alone = lane
        rows = self._database.read(
            "SELECT id, niceness, due_at, call, attempts, timeout, schedule, scheduled_for FROM runs"
            f" WHERE {READY} AND job = ? AND queue = ? AND limit_key = ? AND alone = ?"
            " AND (niceness, id) >= (?, ?) ORDER BY niceness, id LIMIT ? OFFSET ?",
            *lane,
            *self._floors.get(lane, _BEFORE_ALL),
            limit,
            offset,
        )
        return [
            Run(id, job, queue, -nice, "ready", due, call, key, tries, alone, False, timeout, plan, slot)
            for id, nice, due, call, tries, timeout, plan, slot in rows
        ]

    def _next_head(self, row: Row) -> Row | None:
        """The first run of the lane after this row's.

        Given a comparison of whole rows, SQLite would walk the lane. So each column is tried in turn.
        """
        for depth in reversed(range(len(_COLUMNS))):
            within = "".join(f" AND {name} = ?" for name in _COLUMNS[:depth])
            if found := self._first(f"{within} AND {_COLUMNS[depth]} > ?", depth, *row[: depth + 1]):
                return found
        return None

    def _first(self, condition: str, depth: int, *values: object) -> Row | None:
        rows = self._database.read(
            f"SELECT {', '.join(_COLUMNS)}, niceness, id FROM runs WHERE {READY}{condition}"
            f" ORDER BY {', '.join(_COLUMNS[depth:])}, niceness, id LIMIT 1",
            *values,
        )
        return rows[0] if rows else None
