"""Reads the ready runs, lane by lane, at a cost that does not depend on how many there are."""

from collections.abc import Iterable

from sched_supervisor.core.model import Lane, Rank, RunRecord
from sched_supervisor.store.database import Database
from sched_supervisor.store.schema import READY, SIZE

_COLUMNS = ("job", "queue", "limit_key", "alone")
_BEFORE_ALL = (-(2**63), 0)
_FLOORS = 1000


def _first_run(condition: str, depth: int) -> str:
    order = ", ".join((*_COLUMNS[depth:], "sort_priority", "id"))
    return f"(SELECT id FROM runs WHERE {READY}{condition} ORDER BY {order} LIMIT 1)"


def _next_head() -> str:
    """The first run of the lane after that of the run `head`.

    Given a comparison of whole rows, SQLite would walk the lane. So each column is tried in turn.
    """
    tries = []
    for depth in reversed(range(len(_COLUMNS))):
        within = "".join(f" AND {name} = head.{name}" for name in _COLUMNS[:depth])
        tries.append(_first_run(f"{within} AND {_COLUMNS[depth]} > head.{_COLUMNS[depth]}", depth))
    return f"coalesce({', '.join(tries)})"


_HEAD = ", ".join(f"runs.{name}" for name in (*_COLUMNS, "sort_priority", "id"))
_HEADS = f"""WITH RECURSIVE head AS (
        SELECT {_HEAD} FROM runs WHERE id = {_first_run("", 0)}
        UNION ALL SELECT {_HEAD} FROM head CROSS JOIN runs WHERE runs.id = {_next_head()}
    ) SELECT * FROM head"""
"""It leaps from lane to lane inside the database, so any number of them takes one round trip."""


class LaneReader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._scan_from: dict[Lane, Rank] = {}
        """No run of the lane ranks before this. Until it is vacuumed, PostgreSQL's index keeps an entry for
        every run that has left, and a read from the start would have to pass them all."""

    def admit(self, runs: Iterable[RunRecord]) -> None:
        """Must hear of each run that turns ready, unless one that ranks before it in its lane has."""
        if self._scan_from:
            for run in runs:
                if run.rank < self._scan_from.get(lane := run.lane, _BEFORE_ALL):
                    self._scan_from[lane] = run.rank

    def forget(self) -> None:
        self._scan_from.clear()

    def heads(self) -> list[tuple[Lane, Rank]]:
        return [
            (Lane(job, queue, key, bool(alone)), (sort_priority, run_id))
            for job, queue, key, alone, sort_priority, run_id in self._database.read(_HEADS)
        ]

    def ready(self, lane: Lane, offset: int, limit: int) -> list[RunRecord]:
        job, queue, key, alone = lane
        rows = self._database.read(
            "SELECT id, sort_priority, due_at, call, attempts, timeout, schedule, scheduled_for, meta,"
            f" {SIZE} FROM runs WHERE {READY} AND job = ? AND queue = ? AND limit_key = ? AND alone = ?"
            " AND (sort_priority, id) >= (?, ?) ORDER BY sort_priority, id LIMIT ? OFFSET ?",
            *lane,
            *self._scan_from.get(lane, _BEFORE_ALL),
            limit,
            offset,
        )
        runs = [
            RunRecord(
                id=run_id,
                job=job,
                queue=queue,
                priority=-sort_priority,
                stage="ready",
                due_at=due_at,
                call=call,
                limit_key=key,
                attempts=attempts,
                alone=alone,
                timeout=timeout,
                schedule=schedule,
                scheduled_for=slot,
                meta=meta,
                size=size,
            )
            for run_id, sort_priority, due_at, call, attempts, timeout, schedule, slot, meta, size in rows
        ]
        if runs and not offset:
            if len(self._scan_from) >= _FLOORS:
                self._scan_from.clear()
            self._scan_from[lane] = runs[0].rank
        return runs
