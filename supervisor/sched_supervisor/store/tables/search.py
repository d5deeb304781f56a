"""A search finds runs, and looks at a bounded number of rows in each call."""

from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import Any

from sched_protocol.failures import LEFT_OUT, error_group
from sched_protocol.limits import MIB
from sched_protocol.requests import CHUNK, Selector
from sched_supervisor.core.chunks import fitting
from sched_supervisor.core.counts import RunCounts
from sched_supervisor.core.stages import PRUNABLE, QUEUED, STATE_OF, Stage
from sched_supervisor.core.store import FinishedRun
from sched_supervisor.store.database import Database, read_value
from sched_supervisor.store.schema import (
    CALL,
    CALL_BYTES,
    HISTORY_SIZE,
    ID_KEY,
    LIMIT_KEY,
    RUN_KEY,
    SCHEDULE_NAME,
    WORKFLOW_KEY,
)

from .phrase import Phrase
from .runs import in_stage

SCAN_ROWS = 2000
_TEXT_SCAN_ROWS = 10_000
_TEXT_SCAN_BYTES = MIB
_SAMPLED_ROWS = 200
_READ_BYTES = MIB
_MOST_RANGES = 50
_BEYOND_ALL = 2**63 - 1
_LAST_ACTIVE = "coalesce(finished_at, started_at, enqueued_at)"
_TEXTS = ["error", "limit_key", "schedule"]
_OWN_KEY = f"{RUN_KEY} = runs.id + 0"
_TEXT_BYTES = " + ".join(f"coalesce(length({column}), 0)" for column in ("call", "meta", "error"))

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
        if selector.search is None and selector.error_group is None:
            return self._candidates(selector, before, limit)
        ids, cursor = self._candidates(selector, before, CHUNK)
        return self._confirm(selector, ids, limit, cursor)

    def _candidates(self, selector: Selector, before: int, limit: int) -> Found:
        """The runs that match, as far as SQL can tell."""
        if selector.ids is not None:
            named = sorted({run for run in selector.ids if run < before}, reverse=True)
            return _chunk(self._matching(selector, named), limit, None)
        indexed = {
            WORKFLOW_KEY: selector.parent,
            SCHEDULE_NAME: selector.schedule,
            LIMIT_KEY: selector.limit_key,
        }
        for column, name in indexed.items():
            if name:
                index = f"{column} IS NOT NULL AND {column} = ? AND {ID_KEY} < ?"
                return self._scan(selector, limit, ID_KEY, index, name, before)
        ranges = self._index_ranges(selector)
        if ranges is None:
            return self._scan(selector, limit, "id", "id < ?", before)
        filtered = selector != Selector(job=selector.job, state=selector.state, waiting=selector.waiting)
        size = max(limit, CHUNK) if filtered else limit
        ids = self._from_indexes(ranges, before, "DESC", size + 1)
        cursor = ids[size - 1] if len(ids) > size else None
        return _chunk(self._matching(selector, ids[:size]) if filtered else ids[:size], limit, cursor)

    def finished(self, job: str, after: int, now: float) -> list[FinishedRun]:
        stages = PRUNABLE.intersection(stage for _, stage in self._counts.by_job.get(job, ()))
        ids = self._from_indexes([(stage, job) for stage in sorted(stages)], after, "ASC", CHUNK)
        query = (
            f"SELECT id, enqueued_at, finished_at, {HISTORY_SIZE},"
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
        if selector.search or selector.error_group:
            within = sum(counts.count(job, (stage,)) for stage, job in ranges)
            if within > CHUNK and within * _TEXT_SCAN_ROWS > CHUNK * sum(counts.by_stage.values()):
                return None  # A scan of the table takes fewer requests.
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

    def _scan(self, selector: Selector, limit: int, key: str, index: str, *bounds: Any) -> Found:
        """Test a stretch of the runs that an index has within these bounds, in the order of its `key`."""
        order = f"ORDER BY {key} DESC"
        edge = None
        if selector != Selector():
            size = self._stretch(selector, f"FROM runs WHERE {index} {order}", bounds)
            query = f"SELECT id FROM runs WHERE {index} {order} LIMIT 1 OFFSET ?"
            edge = read_value(self._database, int, query, *bounds, size - 1)
        condition, values = self._condition(selector, (edge or 0, *bounds) if key == "id" else ())
        # In a CASE, the condition has no say in the choice of index.
        within = f"{index} AND {key} >= ? AND CASE WHEN {condition} THEN TRUE END"
        rows = self._database.read(
            f"SELECT id FROM runs WHERE {within} {order} LIMIT ?", *bounds, edge or 0, *values, limit + 1
        )
        return _chunk([run for (run,) in rows], limit, edge)

    def _stretch(self, selector: Selector, source: str, bounds: Sequence[Any]) -> int:
        """How many rows to test. Text takes longer the more there is of it, so that is sampled first."""
        if selector.search is None and selector.error_group is None:
            return SCAN_ROWS
        sample = f"SELECT {_TEXT_BYTES} AS bytes {source} LIMIT {_SAMPLED_ROWS}"
        size = read_value(self._database, float, f"SELECT avg(bytes) FROM ({sample}) AS sample", *bounds)
        return min(int(_TEXT_SCAN_BYTES / (size or 1)), _TEXT_SCAN_ROWS)

    def _matching(self, selector: Selector, ids: list[int]) -> list[int]:
        condition, values = self._condition(selector)
        rows = self._database.read(f"SELECT id, {condition} FROM runs WHERE id IN ?", *values, ids)
        return sorted((run for run, matches in rows if matches), reverse=True)

    def _condition(self, selector: Selector, span: Sequence[int] = ()) -> tuple[str, list[Any]]:
        """If it is for all the runs in a `span` of ids, their unique keys are read in one go."""
        tests = {
            "job = ?": selector.job,
            "queue = ?": selector.queue,
            "limit_key = ?": selector.limit_key,
            "schedule = ?": selector.schedule,
            "workflow = ?": selector.parent,
            "stage IN ?": _stages(selector) if selector.state or selector.waiting else None,
            f"{_LAST_ACTIVE} >= ?": selector.since,
        }
        asked = [(test, [value]) for test, value in tests.items() if value is not None]
        if selector.error_group and (fixed := max(selector.error_group.split(LEFT_OUT), key=len)):
            asked.append(Phrase(fixed).may_be_in(self._database, [], ["error"]))
        if selector.search:
            phrase = Phrase(selector.search)
            in_run, values = phrase.may_be_in(self._database, ["call", "meta"], _TEXTS)
            in_key, forms = phrase.may_be_in(self._database, [], ["name"])
            which = f"{RUN_KEY} >= ? AND {RUN_KEY} < ?" if span else _OWN_KEY
            keyed = f"id IN (SELECT run FROM unique_keys WHERE {which} AND {in_key})"
            # Arguments that are stored apart are read later.
            asked.append((f"(call IS NULL OR {in_run} OR {keyed})", [*values, *span, *forms]))
        condition = " AND ".join(test for test, _ in asked) or "TRUE"
        return condition, [value for _, values in asked for value in values]

    def _confirm(self, selector: Selector, ids: list[int], limit: int, cursor: int | None) -> Found:
        """Read the candidates' errors and values, up to a bound on the size of those."""
        if ids and selector.error_group:
            errors = self._database.read("SELECT id, error, stage FROM runs WHERE id IN ?", ids)
            ids = [
                run
                for run, error, stage in errors
                if (error or STATE_OF[stage] == "failed") and error_group(error or "") == selector.error_group
            ]
        if ids and selector.search:
            query = f"SELECT id, {CALL_BYTES} FROM runs WHERE id IN ?"
            sizes = sorted(self._database.read(query, ids), reverse=True)
            count = fitting([size for _, size in sizes], _READ_BYTES)
            if count < len(sizes):
                cursor = sizes[count - 1][0]
            ids = self._having(Phrase(selector.search), [run for run, _ in sizes[:count]])
        return _chunk(sorted(ids, reverse=True), limit, cursor)

    def _having(self, phrase: Phrase, ids: list[int]) -> list[int]:
        key = f"(SELECT name FROM unique_keys WHERE {_OWN_KEY} LIMIT 1)"
        query = f"SELECT id, {CALL}, meta, {', '.join(_TEXTS)}, {key} FROM runs WHERE id IN ?"
        return [
            run
            for run, call, meta, *texts in self._database.read(query, ids)
            if any(map(phrase.is_in_text, texts)) or any(map(phrase.is_in_packed, (call, meta)))
        ]


def _stages(selector: Selector) -> list[Stage]:
    stages = [stage for stage, state in STATE_OF.items() if selector.state in (None, state)]
    if selector.waiting:
        wanted = {"ready"} if selector.waiting == "ready" else QUEUED - {"ready"}
        return [stage for stage in stages if stage in wanted]
    return stages


def _chunk(ids: list[int], limit: int, cursor: int | None) -> Found:
    return (ids[:limit], ids[limit - 1]) if len(ids) > limit else (ids, cursor)
