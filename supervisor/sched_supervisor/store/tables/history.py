"""The history keeps what people read about runs: attempts, output and progress."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from msgspec import msgpack

from sched_protocol.failures import ERROR_HEAD
from sched_protocol.limits import MIB
from sched_protocol.pool.messages import Outcome, OutputWritten
from sched_protocol.records import (
    AttemptInfo,
    Ending,
    MessageInfo,
    OutputChunk,
    Progress,
    RunInfo,
    RunStatus,
    to_datetime,
)
from sched_protocol.values import PREVIEWED_BYTES, brief, only_size, show, show_call, unpack_meta
from sched_protocol.workflows import MessageSent, RunEnded, decode_wait
from sched_supervisor.core.chunks import fitting
from sched_supervisor.core.model import Endings, ParentStatus, RunRecord
from sched_supervisor.core.stages import STATE_OF
from sched_supervisor.store.database import Database, add_rows, put
from sched_supervisor.store.schema import CALL_BYTES, ID_KEY, LIMIT_KEY, PARENT_KEY, RUN_KEY, WORKFLOW_KEY

from .runs import RunTable

SHOWN_ATTEMPTS = 200
SHOWN_PARENTS = 1000
SHOWN_STEPS = 1000
SHOWN_MESSAGES = 100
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
_IS_STOPPING = (
    "CASE WHEN finished_at IS NOT NULL THEN FALSE WHEN is_workflow AND NOT cancelling"
    " THEN (SELECT is_cancelling FROM workflows WHERE run = runs.id) ELSE cancelling END"
)
_INFO = ", ".join((*_DERIVED, _IS_STOPPING, "backfill", *_WAIT, *_KEYS, *_PLAIN, *_TIMES))
_ATTEMPT = "number, worker, ending, started_at, finished_at, error, traceback, error_types, due_at"
_APART_BYTES = MIB
"""A listing reads about so much of the arguments that are stored apart, and gives the size of the rest."""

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
            "due_at": run.due_at,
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

    def add_messages(self, run: int, first: int, messages: Sequence[MessageSent], now: float) -> None:
        rows = [
            (run, number, message.name, now, brief(message.value, show))
            for number, message in enumerate(messages, first)
        ]
        add_rows(
            self._database, "messages", ("run", "number", "name", "sent_at", "value"), rows[-SHOWN_MESSAGES:]
        )

    def messages(self, run: int) -> list[MessageInfo]:
        query = "SELECT name, sent_at, value FROM messages WHERE run = ? ORDER BY number DESC LIMIT ?"
        rows = self._database.read(query, run, SHOWN_MESSAGES)
        return [MessageInfo(name, to_datetime(at), value) for name, at, value in reversed(rows)]

    def skip_errors(self, runs: Collection[int]) -> dict[int, str]:
        rows = self._database.read("SELECT id, stage, error FROM runs WHERE id IN ?", runs) if runs else []
        return {run: error for run, stage, error in rows if stage == "skipped"}

    def extend_skip(self, run: int, slots: int, last_slot: float, now: float) -> None:
        sql = "UPDATE runs SET slots = slots + ?, last_slot = ?, finished_at = ? WHERE id = ?"
        self._database.write(sql, slots, last_slot, now, run)

    def describe(self, ids: Collection[int]) -> list[RunInfo]:
        infos = {info.id: info for info in self._listed("id IN ?", ids)} if ids else {}
        return [infos[run] for run in ids if run in infos]

    def errors(self, ids: Collection[int]) -> list[tuple[int, str, str, float]]:
        head = f"substr(coalesce(error, ''), 1, {ERROR_HEAD})"
        query = f"SELECT id, job, {head}, finished_at FROM runs WHERE id IN ?"
        return self._database.read(query, ids) if ids else []

    def status(self, run: int) -> RunStatus | None:
        rows = self._database.read(
            f"SELECT call, result, meta, is_workflow, timeout, {_INFO} FROM runs WHERE id = ?", run
        )
        if not rows:
            return None
        call, result, meta, is_workflow, timeout, stage, *rest = rows[0]
        info = _info((stage, *rest))
        return RunStatus(
            **info,
            history=self._attempts(info),
            waiting_for=self._parents(run) if stage == "waiting" else [],
            packed_call=self._runs.call_of(run) if call is None else call,
            packed_result=result,
            meta=unpack_meta(meta),
            is_workflow=bool(is_workflow),
            timeout=timeout,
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
        return self._listed(f"{index} LIMIT ?", run, SHOWN_STEPS)[::-1]

    def _listed(self, condition: str, *values: Any) -> list[RunInfo]:
        rows = self._database.read(
            f"SELECT id, call, {CALL_BYTES}, {_INFO} FROM runs WHERE {condition}", *values
        )
        sizes = {run: size for run, call, size, *_ in rows if call is None and size <= PREVIEWED_BYTES}
        wanted = [*sizes][: fitting(sizes.values(), _APART_BYTES)]
        apart: dict[int, bytes] = (
            dict(self._database.read("SELECT run, call FROM calls WHERE run IN ?", wanted)) if wanted else {}
        )
        infos = []
        for run, call, size, *row in rows:
            call = apart.get(run, call)
            infos.append(
                RunInfo(**_info(row), arguments=only_size(size) if call is None else brief(call, show_call))
            )
        return infos

    def _attempts(self, info: dict[str, Any]) -> list[AttemptInfo]:
        """An attempt that succeeded or is under way has no row: the run's own fields describe it."""
        latest = []
        if info["state"] in ("running", "succeeded"):
            ending: Ending | None = "succeeded" if info["state"] == "succeeded" else None
            times = info["started_at"], info["finished_at"]
            error = info["error"] if ending else None
            latest.append(
                AttemptInfo(info["attempts"], info["worker"], ending, *times, error, due_at=info["due_at"])
            )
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
    number, worker, ending, start, end, error, traceback, types, due_at = row
    times = to_datetime(start), to_datetime(end)
    return AttemptInfo(
        number, worker, ending, *times, error, traceback, tuple((types or "").split()), to_datetime(due_at)
    )


def _info(row: Sequence[Any]) -> dict[str, Any]:
    stage, priority, slots, progress, attempts, workflow, is_stopping, is_backfill, *rest = row
    wait, wake_at, limit_key, unique, *rest = rest
    awaited = decode_wait(wait) if stage == "suspended" else None
    return {
        "attempts": attempts + (wait is not None and stage != "running"),  # A wait does not end an attempt.
        "parent": workflow,
        "waits_for": str(awaited) if awaited else None,
        "awaited_message": awaited.message if awaited else None,
        "wakes_at": to_datetime(wake_at) if awaited else None,
        "is_stopping": bool(is_stopping),
        "is_backfill": bool(is_backfill),
        "state": STATE_OF[stage],
        "priority": priority,
        "slots": slots,
        "limit_key": limit_key,
        "unique": unique,
        "progress": progress and _decode_progress(progress),
        **dict(zip(_PLAIN, rest, strict=False)),
        **dict(zip(_TIMES, map(to_datetime, rest[len(_PLAIN) :]), strict=True)),
    }
