"""The runs, as the core queues and moves them."""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from ..core.ledger import OLDEST_RUNS, StoreError
from ..core.model import Run
from ..core.stages import Stage
from .database import Database, Row, add_rows, change
from .lanes import LaneReader
from .schema import DELAYED, NEEDER, NOT_READY, OPEN_SLOT, READY
from .tally import Group, Tally

INLINE_BYTES = 2048
"""Longer arguments are stored apart, so that moving a run does not rewrite them."""

_RUN = (
    "id, job, queue, -niceness, stage, due_at, call, limit_key, attempts, alone, cancelling, timeout,"
    " schedule, scheduled_for"
)
_FIELDS = (
    *("id", "job", "queue", "stage", "due_at", "call", "limit_key", "attempts", "alone", "cancelling"),
    *("timeout", "schedule", "scheduled_for"),
)
_NEW_COLUMNS = (*_FIELDS, "niceness", "enqueued_at")
_PARTS = ("calls", "attempts", "outputs", "unique_keys")
"""The tables whose rows go when their run does."""

_fields_of = attrgetter(*_FIELDS)
_kind_of = attrgetter("job", "queue", "stage", "limit_key", "alone", "priority")
_group_of = attrgetter("job", "queue", "stage")


class RunTable(LaneReader):
    def __init__(self, database: Database, tally: Tally) -> None:
        super().__init__(database)
        self._tally = tally
        self.census = tally.census

    def add(self, runs: Sequence[Run], now: float) -> None:
        """The runs may be kept, so from now on only this table may change them."""
        if not runs:
            return
        if runs[0].schedule is None:
            self._database.check_key(runs[0].job, runs[0].queue, runs[0].limit_key)
        rows = []
        for run_id, run in enumerate(runs, self._tally.take_ids(len(runs))):
            run.id = run_id
            if run.call and len(run.call) > INLINE_BYTES:
                self._database.write("INSERT INTO calls (run, call) VALUES (?, ?)", run_id, run.call)
                run.call = None
            rows.append((*_fields_of(run), -run.priority, now))
        add_rows(self._database, "runs", _NEW_COLUMNS, rows)
        for (job, queue, stage, *_), members in groupby(runs, _kind_of):
            alike = [*members]
            self._count((job, queue, stage), len(alike))
            self.admit(alike[:1])
            if stage == "ready" and self.census.by_job[job][queue, stage] == len(alike):
                self._arrivals.keep(job, queue, alike)

    def move(
        self, runs: Sequence[Run], stage: Stage, same: Mapping[str, Any], each: Mapping[str, Sequence[Any]]
    ) -> None:
        if not runs:
            return
        ids = _ids(runs)
        change(self._database, "runs", {"id": ids}, {"stage": stage, **same}, each)
        self._tally.note_change(min(ids))
        for (job, queue, origin), count in _groups(runs):
            self._count((job, queue, origin), -count)
            self._count((job, queue, stage), count)
        for run in runs:
            run.stage = stage
        if stage == "ready":
            self.admit(runs)

    def amend(self, run: int, **fields: Any) -> None:
        change(self._database, "runs", {"id": [run]}, fields, {})
        self._arrivals.clear()

    def delete(self, runs: Sequence[Run]) -> None:
        if ids := _ids(runs):
            self._database.write("DELETE FROM runs WHERE id IN ?", ids)
            self._database.write("DELETE FROM needs WHERE parent IN ?", ids)
            self._database.write(f"DELETE FROM needs WHERE {NEEDER} IN ?", ids)
            for table in _PARTS:
                self._database.write(f"DELETE FROM {table} WHERE run IN ?", ids)
            for group, count in _groups(runs):
                self._count(group, -count)
            self._tally.note_change(0)  # the last id must outlive its row

    def rename(self, old: str, new: str) -> None:
        write = self._database.write
        self.forget()
        self._tally.note_change(0)
        groups = dict(self.census.by_job[old])
        for stage in sorted({stage for _, stage in groups}):
            write(f"UPDATE runs SET job = ? WHERE job = ? AND {in_stage(stage)}", new, old)
        taken = "SELECT digest FROM unique_keys WHERE job = ?"
        write(f"UPDATE unique_keys SET job = ? WHERE job = ? AND digest NOT IN ({taken})", new, old, new)
        write("UPDATE rate_marks SET job = ? WHERE job = ?", new, old)
        for (queue, stage), count in groups.items():
            self._count((old, queue, stage), -count)
            self._count((new, queue, stage), count)

    def get(self, ids: Collection[int]) -> list[Run]:
        return self._select("id IN ? ORDER BY id", ids) if ids else []

    def call_of(self, run: int) -> bytes:
        rows = self._database.read(
            "SELECT coalesce(call, (SELECT call FROM calls WHERE run = id)) FROM runs WHERE id = ?", run
        )
        if not rows or rows[0][0] is None:
            raise StoreError(f"The store {self._database.label} lacks the arguments of run {run}.")
        return bytes(rows[0][0])

    def running(self) -> list[tuple[str, Run]]:
        # A batch shares its start time, and was drawn in the order of rank.
        rows = self._database.read(
            f"SELECT worker, {_RUN}, coalesce(started_at, 0) FROM runs WHERE {in_stage('running')}"
            " ORDER BY started_at, niceness, id"
        )
        return [(row[0], _run(row[1:])) for row in rows]

    def next_due(self) -> float | None:
        if not self.census.by_stage["delayed"]:
            return None
        rows = self._database.read(f"SELECT due_at FROM runs WHERE {DELAYED} ORDER BY due_at LIMIT 1")
        return rows[0][0] if rows else None

    def due(self, now: float, limit: int) -> list[Run]:
        return self._select(f"{DELAYED} AND due_at <= ? ORDER BY due_at, id LIMIT ?", now, limit)

    def shift_delays(self, seconds: float) -> None:
        for stage in ("delayed", "waiting"):
            self._database.write(
                f"UPDATE runs SET due_at = due_at + ? WHERE {in_stage(stage)}"
                " AND (scheduled_for IS NULL OR scheduled_for <> due_at)",
                seconds,
            )

    def unfinished_of(self, job: str, schedules: Collection[str]) -> list[Run]:
        of_these = f"{OPEN_SLOT} AND job = ? AND schedule IN ?"
        # Ordered by id alone, PostgreSQL would walk the primary key.
        oldest, limit = f"{of_these} ORDER BY schedule, id LIMIT ?", OLDEST_RUNS * len(schedules)
        runs = self._select(oldest, job, schedules, limit)
        if len(runs) == limit:  # one schedule's backlog may hide the others
            if len(schedules) > 1:
                runs = [run for name in schedules for run in self._select(oldest, job, [name], OLDEST_RUNS)]
            if self.census.count(job, {"delayed"}):
                runs = [run for run in runs if run.stage != "delayed"]
                runs += self._select(f"{of_these} AND stage || '' = 'delayed'", job, schedules)
        return sorted(runs, key=attrgetter("id"))

    def _count(self, group: Group, count: int) -> None:
        self._tally.add(group, count)
        if group[2] == "ready":
            self._arrivals.drop(group[0], group[1])

    def _select(self, condition: str, *values: Any) -> list[Run]:
        return list(map(_run, self._database.read(f"SELECT {_RUN} FROM runs WHERE {condition}", *values)))


def in_stage(stage: str) -> str:
    """The condition that picks a stage through its index."""
    return READY if stage == "ready" else f"stage = '{stage}' AND {NOT_READY}"


def _groups(runs: Sequence[Run]) -> list[tuple[Group, int]]:
    """Each stretch of runs that the census counts together, with its length."""
    return [(group, len([*members])) for group, members in groupby(runs, _group_of)]


def _ids(runs: Sequence[Run]) -> list[int]:
    return [run.id for run in runs]


def _run(row: Row) -> Run:
    run = Run(*row)
    run.alone, run.cancelling = bool(run.alone), bool(run.cancelling)
    return run
