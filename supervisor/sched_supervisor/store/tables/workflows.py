"""These tables hold the workflows' logs and waits, and the work that their cancels have left to do."""

from collections.abc import Collection, Sequence
from math import inf

from sched_protocol.wire import encode
from sched_protocol.workflows import decode_wait
from sched_supervisor.core.model import StepCancel, WorkflowRecord
from sched_supervisor.store.database import Database, Row, add_rows, change, put, read_value
from sched_supervisor.store.schema import WITH_LOG

from .counts import RunCountsTable

_TAIL_BYTES = 2000
"""The end of a log stays in the workflow's row up to this size, so a short log takes no other row."""
_COLUMNS = ("run", "entries", "size", "is_cancelling", "began_at", "wake_at", "is_delay", "wait", "tail")
_COUNTED_SIZE = f"(SELECT size FROM runs WHERE id = run AND {WITH_LOG})"
_SELECT = f"SELECT {', '.join(_COLUMNS)}, {_COUNTED_SIZE} FROM workflows"
_TIMED = "wake_at IS NOT NULL"


class WorkflowTables:
    def __init__(self, database: Database, counts_table: RunCountsTable) -> None:
        self._database = database
        self._counts_table = counts_table
        self.load()

    def load(self) -> None:
        ((watched, cancelled),) = self._database.read(
            "SELECT (SELECT run FROM watchers ORDER BY run DESC LIMIT 1),"
            " (SELECT workflow FROM step_cancels ORDER BY workflow LIMIT 1)"
        )
        self.newest_watched: int = watched or 0
        self.has_step_cancels = cancelled is not None

    def get(self, runs: Collection[int]) -> dict[int, WorkflowRecord]:
        rows = self._database.read(f"{_SELECT} WHERE run IN ?", runs) if runs else []
        return {row[0]: _record(row) for row in rows}

    def page(self, after: int, limit: int) -> dict[int, WorkflowRecord]:
        rows = self._database.read(f"{_SELECT} WHERE run > ? ORDER BY run LIMIT ?", after, limit)
        return {row[0]: _record(row) for row in rows}

    def save(self, records: Collection[WorkflowRecord]) -> None:
        chunks = []
        for record in records:
            if len(record.tail) > _TAIL_BYTES:
                chunks.append((record.run, record.size - len(record.tail), record.tail))
                record.tail = b""
        add_rows(self._database, "workflow_logs", ("run", "start", "chunk"), chunks)
        add_rows(self._database, "workflows", _COLUMNS, [_row(each) for each in records if each.is_new])
        if rows := [_row(each) for each in records if not each.is_new]:
            columns = dict(zip(_COLUMNS, map(list, zip(*rows, strict=True)), strict=True))
            change(self._database, "workflows", {"run": columns.pop("run")}, {}, columns)
        if grown := {each.run: each for each in records if each.counted_size not in (None, each.size)}:
            self._count_growth(grown)

    def remove(self, runs: Collection[int]) -> None:
        forget_workflows(self._database, runs)

    def read_log(self, record: WorkflowRecord, start: int = 0) -> bytes:
        wanted = record.size - start
        if wanted <= len(record.tail):
            return record.tail[len(record.tail) - wanted :]
        first = "SELECT start FROM workflow_logs WHERE run = ? AND start <= ? ORDER BY start DESC LIMIT 1"
        query = f"SELECT chunk FROM workflow_logs WHERE run = ? AND start >= ({first}) ORDER BY start"
        rows = self._database.read(query, record.run, record.run, start)
        return b"".join([*(chunk for (chunk,) in rows), record.tail])[-wanted:]

    def next_due(self) -> float:
        query = f"SELECT wake_at FROM workflows WHERE {_TIMED} ORDER BY wake_at LIMIT 1"
        due = read_value(self._database, float, query)
        return inf if due is None else due

    def due(self, now: float, limit: int) -> list[WorkflowRecord]:
        query = f"{_SELECT} WHERE {_TIMED} AND wake_at <= ? ORDER BY wake_at, run LIMIT ?"
        return [_record(row) for row in self._database.read(query, now, limit)]

    def watch(self, pairs: Collection[tuple[int, int]]) -> None:
        for run, workflow in pairs:
            put(self._database, "watchers", {"run": run, "workflow": workflow}, {})
            self.newest_watched = max(self.newest_watched, run)

    def take_watchers(self, runs: Collection[int]) -> Sequence[tuple[int, int]]:
        if rows := self._database.read("SELECT run, workflow FROM watchers WHERE run IN ?", runs):
            self._database.write("DELETE FROM watchers WHERE run IN ?", {run for run, _ in rows})
        return rows

    def step_cancels(self, limit: int) -> list[StepCancel]:
        query = "SELECT workflow, below, is_forced FROM step_cancels ORDER BY workflow LIMIT ?"
        cancels = [StepCancel(*row) for row in self._database.read(query, limit)]
        self.has_step_cancels = bool(cancels)
        return cancels

    def put_step_cancel(self, cancel: StepCancel) -> None:
        fields = {"below": cancel.below, "is_forced": bool(cancel.is_forced)}
        put(self._database, "step_cancels", {"workflow": cancel.workflow}, fields)
        self.has_step_cancels = True

    def drop_step_cancels(self, workflows: Collection[int]) -> None:
        if workflows:
            self._database.write("DELETE FROM step_cancels WHERE workflow IN ?", workflows)

    def _count_growth(self, records: dict[int, WorkflowRecord]) -> None:
        """Messages and the ends of steps still reach a workflow that has joined the history."""
        query = "SELECT id, job, queue, stage FROM runs WHERE id IN ?"
        for run, job, queue, stage in self._database.read(query, [*records]):
            record = records[run]
            self._counts_table.add((job, queue, stage), 0, record.size - (record.counted_size or 0))
            record.counted_size = record.size
        self._counts_table.note_change(min(records))


def forget_workflows(database: Database, runs: Collection[int]) -> None:
    for table in ("workflows", "workflow_logs") if runs else ():
        database.write(f"DELETE FROM {table} WHERE run IN ?", runs)


def _row(each: WorkflowRecord) -> Row:
    times = each.began_at, each.wake_at, each.is_delay
    wait = each.wait and encode(each.wait)
    return each.run, each.entries, each.size, each.is_cancelling, *times, wait, each.tail


def _record(row: Row) -> WorkflowRecord:
    run, entries, size, is_cancelling, began_at, wake_at, is_delay, wait, tail, counted_size = row
    waits = decode_wait(wait) if wait else None
    times = began_at, wake_at, bool(is_delay)
    return WorkflowRecord(
        run, entries, size, bool(is_cancelling), *times, waits, tail, counted_size, is_new=False
    )
