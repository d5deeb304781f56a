"""The history keeps what people read about runs: attempts, output and progress."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from msgspec import msgpack

from sched_protocol.pool.messages import Outcome, OutputWritten
from sched_protocol.records import AttemptInfo, Ending, OutputChunk, Progress, RunInfo, RunStatus, to_datetime
from sched_protocol.values import unpack_meta
from sched_protocol.workflows import RunEnded, decode_wait
from sched_supervisor.core.model import Endings, ParentStatus, RunRecord
from sched_supervisor.core.stages import STATE_OF
from sched_supervisor.store.database import Database, Row, put
from sched_supervisor.store.schema import ID_KEY, LIMIT_KEY, PARENT_KEY, RUN_KEY, WORKFLOW_KEY

from .runs import RunTable

SHOWN_ATTEMPTS = 200
SHOWN_PARENTS = 1000
SHOWN_STEPS = 1000
_WAITS_SHIFT = 40
"""The replays of one attempt each number their output from the start, so their waits go in the high bits."""

_PLAIN = ("id", "job", "queue", "error", "reason", "worker", "schedule")
_TIMES = ("enqueued_at", "due_at", "started_at", "finished_at", "scheduled_for", "last_slot", "expires_at")
_KEYS = (LIMIT_KEY, f"(SELECT name FROM unique_keys WHERE {RUN_KEY} = runs.id + 0)")
_WAIT = [
    f"CASE WHEN waits > 0 THEN (SELECT {column} FROM workflows WHERE run = runs.id) END"
    for column in ("wait", "wake_at")
]
_DERIVED = ("stage", "-sort_priority", "coalesce(slots, 1)", "progress", "attempts - waits", "workflow")
_INFO = ", ".join((*_DERIVED, *_WAIT, *_KEYS, *_PLAIN, *_TIMES))
_ATTEMPT = "number, worker, ending, started_at, finished_at, error, traceback, error_types"

_decode_progress = msgpack.Decoder(Progress).decode


class HistoryTables:
    def __init__(self, database: Database, runs: RunTable) -> None:
        self._database = database
        self._runs = runs

    def add_attempt(self, run: RunRecord, worker: str, outcome: Outcome) -> None:
        fields = {
            "ending": outcome.ending,
            "forgiven": False,
            "worker": worker,
            "started_at": outcome.started_at,
            "finished_at": outcome.finished_at,
            "error": outcome.error,
            "traceback": outcome.traceback,
            "error_types": " ".join(outcome.error_types) or None,
        }
        put(self._database, "attempts", {"run": run.id, "number": outcome.attempt}, fields)
        self._runs.grow(run, len(outcome.error or "") + len(outcome.traceback or ""))
        if outcome.attempt > SHOWN_ATTEMPTS:  # A run can defer itself for ever, and nothing counts those.
            sql = "DELETE FROM attempts WHERE run = ? AND number = ? AND ending = 'deferred'"
            self._database.write(sql, run.id, outcome.attempt - SHOWN_ATTEMPTS)

    def count_endings(self, runs: Collection[int]) -> Endings:
        counts = "SELECT run, ending, count(*) FROM attempts"
        query = f"{counts} WHERE run IN ? AND NOT forgiven GROUP BY run, ending"
        rows = self._database.read(query, runs) if runs else []
        return Counter({(run, ending): count for run, ending, count in rows})

    def reset_endings(self, runs: Collection[int]) -> None:
        self._database.write("UPDATE attempts SET forgiven = TRUE WHERE run IN ?", runs)

    def add_output(self, run: RunRecord, output: OutputWritten) -> None:
        position = output.position + (run.waits << _WAITS_SHIFT)
        key = {"run": output.run, "attempt": output.attempt - run.waits, "position": position}
        chunk = output.text.encode(errors="backslashreplace")
        put(self._database, "outputs", key, {"chunk": chunk})
        self._runs.grow(run, len(chunk))

    def output(self, run: int, after: tuple[int, int], limit: int) -> list[OutputChunk]:
        rows = self._database.read(
            "SELECT attempt, position, chunk FROM outputs WHERE run = ? AND (attempt, position) > (?, ?)"
            " ORDER BY attempt, position LIMIT ?",
            run,
            *after,
            limit,
        )
        return [OutputChunk(attempt, position, chunk.decode()) for attempt, position, chunk in rows]

    def set_progress(self, run: int, progress: Progress) -> None:
        self._runs.update([run], progress=msgpack.encode(progress))

    def skip_errors(self, runs: Collection[int]) -> dict[int, str]:
        rows = self._database.read("SELECT id, stage, error FROM runs WHERE id IN ?", runs) if runs else []
        return {run: error for run, stage, error in rows if stage == "skipped"}

    def extend_skip(self, run: int, slots: int, last_slot: float, now: float) -> None:
        sql = "UPDATE runs SET slots = slots + ?, last_slot = ?, finished_at = ? WHERE id = ?"
        self._database.write(sql, slots, last_slot, now, run)

    def describe(self, ids: Collection[int]) -> list[RunInfo]:
        rows = self._database.read(f"SELECT {_INFO} FROM runs WHERE id IN ?", ids) if ids else []
        infos = {info.id: info for info in (RunInfo(**_info(row)) for row in rows)}
        return [infos[run] for run in ids if run in infos]

    def status(self, run: int) -> RunStatus | None:
        rows = self._database.read(
            f"SELECT call, result, meta, is_workflow, {_INFO} FROM runs WHERE id = ?", run
        )
        if not rows:
            return None
        call, result, meta, is_workflow, stage, *rest = rows[0]
        info = _info((stage, *rest))
        return RunStatus(
            **info,
            history=self._attempts(info),
            waiting_for=self._parents(run) if stage == "waiting" else [],
            packed_call=self._runs.call_of(run) if call is None else call,
            packed_result=result,
            meta=unpack_meta(meta),
            is_workflow=bool(is_workflow),
        )

    def ends(self, runs: Collection[int]) -> list[RunEnded]:
        rows = self._database.read(
            "SELECT id, job, queue, -sort_priority, stage, attempts - waits, enqueued_at, started_at,"
            " finished_at, error, reason, result FROM runs WHERE id IN ? ORDER BY finished_at, id",
            runs,
        )
        ends = {
            run: RunEnded(run, job, queue, priority, STATE_OF[stage], *rest)
            for run, job, queue, priority, stage, *rest in rows
        }
        if failed := [end.run for end in ends.values() if end.state == "failed"]:
            last = "SELECT number FROM attempts AS later WHERE later.run = attempts.run ORDER BY number DESC"
            query = f"SELECT run, {_ATTEMPT} FROM attempts WHERE run IN ? AND number = ({last} LIMIT 1)"
            for run, *attempt in self._database.read(query, failed):
                ends[run].last_failure = _attempt(attempt)
        return [*ends.values()]

    def steps(self, run: int) -> list[RunInfo]:
        index = f"{WORKFLOW_KEY} IS NOT NULL AND {WORKFLOW_KEY} = ? ORDER BY {ID_KEY} DESC"
        rows = self._database.read(f"SELECT {_INFO} FROM runs WHERE {index} LIMIT ?", run, SHOWN_STEPS)
        return [RunInfo(**_info(row)) for row in reversed(rows)]

    def _attempts(self, info: dict[str, Any]) -> list[AttemptInfo]:
        """An attempt that succeeded or is under way has no row: the run's own fields describe it."""
        latest = []
        if info["state"] in ("running", "succeeded"):
            ending: Ending | None = "succeeded" if info["state"] == "succeeded" else None
            times = info["started_at"], info["finished_at"]
            error = info["error"] if ending else None
            latest.append(AttemptInfo(info["attempts"], info["worker"], ending, *times, error))
        if info["attempts"] <= len(latest):
            return latest
        rows = self._database.read(
            f"SELECT {_ATTEMPT} FROM attempts WHERE run = ? ORDER BY number DESC LIMIT ?",
            info["id"],
            SHOWN_ATTEMPTS - len(latest),
        )
        return [_attempt(row) for row in reversed(rows)] + latest

    def _parents(self, run: int) -> list[int]:
        unfinished = f"{RUN_KEY} = ? AND status = {ParentStatus.UNFINISHED:d}"
        query = f"SELECT parent FROM dependencies WHERE {unfinished} ORDER BY {PARENT_KEY} LIMIT ?"
        return [parent for (parent,) in self._database.read(query, run, SHOWN_PARENTS)]


def _attempt(row: Sequence[Any]) -> AttemptInfo:
    number, worker, ending, start, end, error, traceback, types = row
    times = to_datetime(start), to_datetime(end)
    return AttemptInfo(number, worker, ending, *times, error, traceback, tuple((types or "").split()))


def _info(row: Row) -> dict[str, Any]:
    stage, priority, slots, progress, attempts, workflow, wait, wake_at, limit_key, unique, *rest = row
    is_suspended = stage == "suspended"
    return {
        "attempts": attempts + (wait is not None and stage != "running"),  # A wait does not end an attempt.
        "parent": workflow,
        "waits_for": str(decode_wait(wait)) if is_suspended else None,
        "wakes_at": to_datetime(wake_at) if is_suspended else None,
        "state": STATE_OF[stage],
        "priority": priority,
        "slots": slots,
        "limit_key": limit_key,
        "unique": unique,
        "progress": progress and _decode_progress(progress),
        **dict(zip(_PLAIN, rest, strict=False)),
        **dict(zip(_TIMES, map(to_datetime, rest[len(_PLAIN) :]), strict=True)),
    }
