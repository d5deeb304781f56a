"""A search finds runs, and looks at a bounded number of rows in each call."""

from collections.abc import Iterable
from itertools import starmap
from typing import Any

from sched_protocol.requests import CHUNK, Selector
from sched_supervisor.core.counts import RunCounts
from sched_supervisor.core.stages import PRUNABLE, STATE_OF, Stage
from sched_supervisor.core.store import FinishedRun
from sched_supervisor.store.database import Database
from sched_supervisor.store.schema import ID_KEY, LIMIT_KEY, RUN_KEY, SCHEDULE_NAME, SIZE, WORKFLOW_KEY

from .runs import in_stage

SCAN_ROWS = 2000
_MOST_RANGES = 50
_BEYOND_ALL = 2**63 - 1
_LAST_ACTIVE = "coalesce(finished_at, started_at, enqueued_at)"

IndexRange = tuple[Stage, str | None]
"""A stretch of an index: the runs in a stage, of one job or of all."""
Found = tuple[list[int], int | None]
"""The matches, and where to go on."""


class RunSearch:
    def __init__(self, database: Database, counts: RunCounts) -> None:
        self._database = database
        self._counts = counts

    def scan(self, selector: Selector, before: int | None, limit: int) -> Found:
        before = _BEYOND_ALL if before is None else before
        if selector.ids is not None:
            named = sorted({run for run in selector.ids if run < before}, reverse=True)
            return _chunk(self._matching(selector, named), limit, None)
        indexed = WORKFLOW_KEY, SCHEDULE_NAME, LIMIT_KEY
        for column, name in zip(
            indexed, (selector.parent, selector.schedule, selector.limit_key), strict=True
        ):
            if name:
                index = f"{column} IS NOT NULL AND {column} = ? AND {ID_KEY} < ? ORDER BY {ID_KEY} DESC"
                return self._scan(selector, limit, index, name, before)
        ranges = self._index_ranges(selector)
        if ranges is None:
            return self._scan(selector, limit, "id < ? ORDER BY id DESC", before)
        filtered = selector != Selector(job=selector.job, state=selector.state)
        size = max(limit, CHUNK) if filtered else limit
        ids = self._from_indexes(ranges, before, "DESC", size + 1)
        cursor = ids[size - 1] if len(ids) > size else None
        return _chunk(self._matching(selector, ids[:size]) if filtered else ids[:size], limit, cursor)

    def finished(self, job: str, after: int, now: float) -> list[FinishedRun]:
        stages = PRUNABLE.intersection(stage for _, stage in self._counts.by_job.get(job, ()))
        ids = self._from_indexes([(stage, job) for stage in sorted(stages)], after, "ASC", CHUNK)
        query = (
            f"SELECT id, enqueued_at, finished_at, {SIZE},"
            f" (SELECT 1 FROM unique_keys WHERE {RUN_KEY} = id + 0 AND until > ? LIMIT 1) IS NOT NULL"
            " OR (SELECT 1 FROM dependencies WHERE parent = id LIMIT 1) IS NOT NULL"
            " OR (SELECT 1 FROM workflows WHERE run = workflow) IS NOT NULL"
            " FROM runs WHERE id IN ? ORDER BY id"
        )
        return list(starmap(FinishedRun, self._database.read(query, now, ids))) if ids else []

    def _index_ranges(self, selector: Selector) -> list[IndexRange] | None:
        """Where all the matches are. None if reading there would cost more than a scan of the table."""
        counts = self._counts
        wanted = _stages(selector)
        if selector.job is None and selector.queue is None:
            stages = [stage for stage in wanted if counts.by_stage[stage]]
            if sum(counts.by_stage[stage] for stage in stages) <= SCAN_ROWS:
                return [(stage, None) for stage in stages]
        jobs = counts.by_job if selector.job is None else [selector.job]
        ranges = {
            (stage, job)
            for job in jobs
            for queue, stage in counts.by_job.get(job, ())
            if stage in wanted and selector.queue in (None, queue)
        }
        # A job's ready runs are indexed by rank, so they must be sorted. Its others are in order of id.
        unsorted = sum(counts.count(job, (stage,)) for stage, job in ranges if stage == "ready")
        return [*ranges] if len(ranges) <= _MOST_RANGES and unsorted <= SCAN_ROWS else None

    def _from_indexes(self, ranges: Iterable[IndexRange], edge: int, order: str, limit: int) -> list[int]:
        beyond = "<" if order == "DESC" else ">"
        ids: list[int] = []
        for stage, job in ranges:
            of_job, values = ("", ()) if job is None else (" AND job = ?", (job,))
            rows = self._database.read(
                f"SELECT id FROM runs WHERE {in_stage(stage)}{of_job} AND {ID_KEY} {beyond} ?"
                f" ORDER BY {ID_KEY} {order} LIMIT ?",
                *values,
                edge,
                limit,
            )
            ids += [run for (run,) in rows]
        return sorted(ids, reverse=order == "DESC")[:limit]

    def _scan(self, selector: Selector, limit: int, index: str, *bounds: Any) -> Found:
        """Test a stretch of the runs that an index has within these bounds."""
        condition, values = _condition(selector)
        size = SCAN_ROWS if values else limit + 1
        query = f"SELECT id, {condition} FROM runs WHERE {index} LIMIT ?"
        rows = self._database.read(query, *values, *bounds, size)
        cursor = rows[-1][0] if len(rows) == size else None
        return _chunk([run for run, matches in rows if matches], limit, cursor)

    def _matching(self, selector: Selector, ids: list[int]) -> list[int]:
        condition, values = _condition(selector)
        rows = self._database.read(f"SELECT id, {condition} FROM runs WHERE id IN ?", *values, ids)
        return sorted((run for run, matches in rows if matches), reverse=True)


def _stages(selector: Selector) -> list[Stage]:
    return [stage for stage, state in STATE_OF.items() if selector.state in (None, state)]


def _condition(selector: Selector) -> tuple[str, list[Any]]:
    """It is selected as a column, so that it has no say in the choice of index."""
    tests = {
        "job = ?": selector.job,
        "queue = ?": selector.queue,
        "limit_key = ?": selector.limit_key,
        "schedule = ?": selector.schedule,
        "workflow = ?": selector.parent,
        "stage IN ?": selector.state and _stages(selector),
        f"{_LAST_ACTIVE} >= ?": selector.since,
    }
    asked = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(asked) or "TRUE", list(asked.values())


def _chunk(ids: list[int], limit: int, cursor: int | None) -> Found:
    return (ids[:limit], ids[limit - 1]) if len(ids) > limit else (ids, cursor)
