"""This index has the ready runs by lane and rank. Reading them costs the same however many there are."""

from collections.abc import Iterable

from sched_supervisor.core.model import Lane, Rank, RunRecord
from sched_supervisor.store.database import Database
from sched_supervisor.store.schema import LANE_KIND, READY, SIZE

_LANE = {"job": "job", "queue": "queue", "limit_key": "limit_key", "alone": "alone", "kind": LANE_KIND}
"""These are the columns of the lanes' index, by the names that `head` gives them."""
_SLOT, _RESUMED = 1, 2
_BEFORE_ALL = (-(2**63), 0)
_MOST_SCAN_HINTS = 1000


def _first_run(condition: str, depth: int) -> str:
    order = ", ".join((*[*_LANE.values()][depth:], "sort_priority", "id"))
    return f"(SELECT id FROM runs WHERE {READY}{condition} ORDER BY {order} LIMIT 1)"


def _next_head() -> str:
    """The first run of the lane after that of the run `head`.

    Given a comparison of whole rows, SQLite would walk the lane. So each column is tried in turn.
    """
    tries: list[str] = []
    within = ""
    for depth, (name, column) in enumerate(_LANE.items()):
        tries.insert(0, _first_run(f"{within} AND {column} > head.{name}", depth))
        within += f" AND {column} = head.{name}"
    return f"coalesce({', '.join(tries)})"


_HEAD = f"runs.job, runs.queue, runs.limit_key, runs.alone, {LANE_KIND} AS kind, runs.sort_priority, runs.id"
_HEADS = f"""WITH RECURSIVE head AS (
        SELECT {_HEAD} FROM runs WHERE id = {_first_run("", 0)}
        UNION ALL SELECT {_HEAD} FROM head CROSS JOIN runs WHERE runs.id = {_next_head()}
    ) SELECT * FROM head"""
"""It leaps from lane to lane inside the database, so any number of them takes one round trip."""


class LaneIndex:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._scan_from: dict[Lane, Rank] = {}
        """No run of the lane ranks before this. Until it is vacuumed, PostgreSQL's index keeps an entry for
        every run that has left, and a read from the start would have to pass them all."""

    def note_ready(self, runs: Iterable[RunRecord]) -> None:
        """Call for each run that turns ready, unless it was called for one before it in its lane."""
        if self._scan_from:
            for run in runs:
                if run.rank < self._scan_from.get(lane := run.lane, _BEFORE_ALL):
                    self._scan_from[lane] = run.rank

    def forget_scan_hints(self) -> None:
        self._scan_from.clear()

    def heads(self) -> list[tuple[Lane, Rank]]:
        return [
            (Lane(job, queue, key, bool(alone), kind == _SLOT, kind == _RESUMED), (sort_priority, run_id))
            for job, queue, key, alone, kind, sort_priority, run_id in self._database.read(_HEADS)
        ]

    def ready(self, lane: Lane, offset: int, limit: int) -> list[RunRecord]:
        job, queue, key, alone, is_slot, is_resumed = lane
        rows = self._database.read(
            "SELECT id, -sort_priority, due_at, call, attempts, timeout, schedule, scheduled_for, meta,"
            f" expires_at, workflow, CASE WHEN is_workflow THEN waits END, {SIZE} FROM runs"
            f" WHERE {READY} AND job = ? AND queue = ? AND limit_key = ? AND alone = ? AND {LANE_KIND} = ?"
            " AND (sort_priority, id) >= (?, ?) ORDER BY sort_priority, id LIMIT ? OFFSET ?",
            *(job, queue, key, alone, _RESUMED if is_resumed else int(is_slot)),
            *self._scan_from.get(lane, _BEFORE_ALL),
            limit,
            offset,
        )
        runs = [
            RunRecord(  # Keywords would cost a dict for each run.
                run_id, job, queue, priority, "ready", due_at, call, key, attempts, alone, False, timeout,
                schedule, slot, meta, expiry, None, schedule is not None and not (is_slot or is_resumed),
                workflow, waits is not None, waits or 0, size,
            )
            for (
                run_id, priority, due_at, call, attempts, timeout, schedule, slot, meta, expiry,
                workflow, waits, size,
            ) in rows
        ]  # fmt: skip
        if is_resumed and (scheduled := {run.id: run for run in runs if run.schedule is not None}):
            for (run_id,) in self._database.read("SELECT id FROM runs WHERE id IN ? AND backfill", scheduled):
                scheduled[run_id].backfill = True
        if runs and not offset:
            if len(self._scan_from) >= _MOST_SCAN_HINTS:
                self._scan_from.clear()
            self._scan_from[lane] = runs[0].rank
        return runs
