"""What is kept about runs for people to read: attempts, output and progress."""

from collections.abc import Collection
from typing import Any

from msgspec import msgpack

from sched_protocol.pools import Outcome, Wrote
from sched_protocol.records import AttemptInfo, Ending, OutputChunk, Progress, RunInfo, RunStatus, moment

from ..core.stages import STATE_OF
from .database import Database, Row, put
from .runs import RunTable
from .schema import NEEDED, NEEDER
from .search import Search
from .ties import UNMET

SHOWN_ATTEMPTS = 200
SHOWN_PARENTS = 1000

_PLAIN = ("id", "job", "queue", "attempts", "error", "worker", "schedule")
_TIMES = ("enqueued_at", "due_at", "started_at", "finished_at", "scheduled_for", "last_slot")
_INFO = ", ".join(("stage", "-niceness", "coalesce(slots, 1)", "progress", *_PLAIN, *_TIMES))

_decode_progress = msgpack.Decoder(Progress).decode


class HistoryTables(Search):
    def __init__(self, database: Database, runs: RunTable) -> None:
        super().__init__(database, runs.census)
        self._runs = runs

    def add_attempt(self, worker: str, outcome: Outcome) -> None:
        fields = {
            "ending": outcome.ending,
            "forgiven": False,
            "worker": worker,
            "started_at": outcome.started_at,
            "finished_at": outcome.finished_at,
            "error": outcome.error,
            "traceback": outcome.traceback,
        }
        put(self._database, "attempts", {"run": outcome.run, "number": outcome.attempt}, fields)

    def charged(self, run: int, endings: Collection[Ending]) -> int:
        rows = self._database.read(
            "SELECT count(*) FROM attempts WHERE run = ? AND NOT forgiven AND ending IN ?", run, endings
        )
        return int(rows[0][0])

    def forgive(self, runs: Collection[int]) -> None:
        self._database.write("UPDATE attempts SET forgiven = TRUE WHERE run IN ?", runs)

    def add_output(self, output: Wrote) -> None:
        key = {"run": output.run, "attempt": output.attempt, "position": output.position}
        put(self._database, "outputs", key, {"chunk": output.text.encode(errors="backslashreplace")})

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
        self._runs.amend(run, progress=msgpack.encode(progress))

    def extend_skip(self, run: int, reason: str, slots: int, last_slot: float, now: float) -> bool:
        rows = self._database.read("SELECT stage, error, slots FROM runs WHERE id = ?", run)
        if not rows or rows[0][:2] != ("skipped", reason):
            return False
        self._runs.amend(run, slots=rows[0][2] + slots, last_slot=last_slot, finished_at=now)
        return True

    def describe(self, ids: Collection[int]) -> list[RunInfo]:
        rows = self._database.read(f"SELECT {_INFO} FROM runs WHERE id IN ?", ids) if ids else []
        infos = {info.id: info for info in (RunInfo(**_info(row)) for row in rows)}
        return [infos[run] for run in ids if run in infos]

    def status(self, run: int) -> RunStatus | None:
        rows = self._database.read(f"SELECT call, result, {_INFO} FROM runs WHERE id = ?", run)
        if not rows:
            return None
        call, result, stage = rows[0][:3]
        info = _info(rows[0][2:])
        return RunStatus(
            **info,
            history=self._attempts(info),
            waiting_for=self._parents(run) if stage == "waiting" else [],
            packed_call=self._runs.call_of(run) if call is None else call,
            packed_result=result,
        )

    def _attempts(self, info: dict[str, Any]) -> list[AttemptInfo]:
        """An attempt that succeeded or is under way has no row: the run's own fields tell it."""
        latest = []
        if info["state"] in ("running", "succeeded"):
            ending: Ending | None = "succeeded" if info["state"] == "succeeded" else None
            times = info["started_at"], info["finished_at"]
            error = info["error"] if ending else None
            latest.append(AttemptInfo(info["attempts"], info["worker"], ending, *times, error))
        if info["attempts"] <= len(latest):
            return latest
        rows = self._database.read(
            "SELECT number, worker, ending, started_at, finished_at, error, traceback FROM attempts"
            " WHERE run = ? ORDER BY number DESC LIMIT ?",
            info["id"],
            SHOWN_ATTEMPTS - len(latest),
        )
        return [_attempt(*row) for row in reversed(rows)] + latest

    def _parents(self, run: int) -> list[int]:
        rows = self._database.read(
            f"SELECT parent FROM needs WHERE {NEEDER} = ? AND {UNMET} ORDER BY {NEEDED} LIMIT ?",
            run,
            SHOWN_PARENTS,
        )
        return [parent for (parent,) in rows]


def _attempt(number: int, worker: str, ending: Ending, start: float, end: float, *texts: str) -> AttemptInfo:
    return AttemptInfo(number, worker, ending, moment(start), moment(end), *texts)


def _info(row: Row) -> dict[str, Any]:
    stage, priority, slots, progress, *rest = row
    return {
        "state": STATE_OF[stage],
        "priority": priority,
        "slots": slots,
        "progress": progress and _decode_progress(progress),
        **dict(zip(_PLAIN, rest, strict=False)),
        **dict(zip(_TIMES, map(moment, rest[len(_PLAIN) :]), strict=True)),
    }
