"""These tables hold the schedules, how far each has come, and the clock steps under way."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from math import inf
from operator import attrgetter
from typing import Any

from msgspec import msgpack

from sched_protocol.jobs import SlotOptions
from sched_protocol.limits import MIB
from sched_protocol.requests import FindSchedules
from sched_protocol.schedules import Schedule
from sched_protocol.values import pack_meta
from sched_supervisor.core.chunks import fitting
from sched_supervisor.core.model import ClockStep, LastRun, ScheduleState
from sched_supervisor.core.store import ScheduleSummary
from sched_supervisor.store.database import Columns, Database, change, check_key, put, read_value
from sched_supervisor.store.schema import SCHEDULE_KEY

from .phrase import Phrase
from .runs import INLINE_BYTES

_PROGRESS = ("anchor", "next_at", "seen_at", "resumed_at", "skip", "stalled")
_LAST_RUN = ("last_run", "last_state", "last_ended_at")
_CALL = {True: "call", False: "NULL"}
_SMALL_CALL = f"CASE WHEN length(call) <= {INLINE_BYTES} THEN call END"
_SIZE = "length(call) + coalesce(length(options), 0)"
_SCAN_ROWS = 10_000
_PAGE_BYTES = 4 * MIB
_ONLY = {
    None: "TRUE",
    "paused": "paused",
    "failing": "(SELECT count FROM streaks WHERE streaks.job = schedules.job AND kind = 'failing'"
    " AND schedule = name AND NOT is_enqueued) > 0",
}
_NO_OPTIONS = SlotOptions()
_decode_options = msgpack.Decoder(SlotOptions).decode
_decode_rule = msgpack.Decoder(Schedule).decode


class ScheduleTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, schedule: ScheduleState) -> None:
        options = schedule.options
        check_key(self._database, schedule.job, schedule.name)
        check_key(self._database, schedule.job, options.queue or "", options.limit_key or "")
        rule = None if schedule.rule is None else msgpack.encode(schedule.rule)
        fields = {name: getattr(schedule, name) for name in _PROGRESS}
        fields |= {"rule": rule, "call": schedule.call, "parked": False, "queue": options.queue}
        fields["options"] = None if options == _NO_OPTIONS else msgpack.encode(options)
        put(self._database, "schedules", {"job": schedule.job, "name": schedule.name}, fields)

    def advance(self, schedules: Sequence[ScheduleState]) -> None:
        if schedules:
            keys = _columns(schedules, "job", "name")
            change(self._database, "schedules", keys, {}, _columns(schedules, *_PROGRESS))

    def remove(self, job: str, name: str | None = None) -> int:
        where, values = ("job = ?", [job]) if name is None else ("job = ? AND name = ?", [job, name])
        ((count,),) = self._database.read(f"SELECT count(*) FROM schedules WHERE {where}", *values)
        if count:
            self._database.write(f"DELETE FROM schedules WHERE {where}", *values)
        return int(count)

    def rename(self, old: str, new: str) -> None:
        """Where both jobs have a schedule of one name, the new job's is kept."""
        taken = "SELECT name FROM schedules WHERE job = ?"
        self._database.write(f"DELETE FROM schedules WHERE job = ? AND name IN ({taken})", old, new)
        self._database.write("UPDATE schedules SET job = ? WHERE job = ?", new, old)

    def get(self, job: str, names: Collection[str]) -> list[ScheduleState]:
        return self._keyed({(job, name) for name in names}, "TRUE")

    def in_code(self, jobs: Collection[str]) -> list[ScheduleState]:
        return self._keyed({(job, "") for job in jobs}, "TRUE")

    def stopped(self, keys: Collection[tuple[str, str]]) -> list[ScheduleState]:
        return self._keyed(set(keys), "next_at + 0 IS NULL")

    def existing(self, keys: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
        return {schedule.key for schedule in self._keyed(set(keys), "TRUE", call="NULL")}

    def set_last_runs(self, runs: Mapping[tuple[str, str], LastRun]) -> None:
        keys = {"job": [job for job, _ in runs], "name": [name for _, name in runs]}
        columns = map(list, zip(*runs.values(), strict=True))
        change(self._database, "schedules", keys, {}, dict(zip(_LAST_RUN, columns, strict=True)))

    def find(self, request: FindSchedules) -> tuple[list[ScheduleState], tuple[str, str] | None]:
        phrase = request.search and Phrase(request.search)
        tests = [_ONLY[request.only]]
        values: list[Any] = []
        if phrase:
            test, values = phrase.may_be_in(self._database, ["call", "options"], ["job", "name"])
            tests.append(f"(length(call) > {INLINE_BYTES} OR {test})")
        index, bounds = _following(request.job, request.after)
        query = f"SELECT job, name FROM schedules WHERE {index} ORDER BY job, name LIMIT 1 OFFSET ?"
        edges = self._database.read(query, *bounds, _SCAN_ROWS - 1)
        cursor = (edges[0][0], edges[0][1]) if edges else None
        if cursor:
            index, bounds = f"{index} AND (job, name) <= (?, ?)", [*bounds, *cursor]
        # In a CASE, the tests have no say in the choice of index.
        matching = f"{index} AND CASE WHEN {' AND '.join(tests)} THEN TRUE END ORDER BY job, name LIMIT ?"
        sizes = self._sizes(matching, *bounds, *values, request.limit + 1)
        count = fitting(sizes[: request.limit], _PAGE_BYTES)
        found = self._select(matching, *bounds, *values, count) if sizes else []
        if len(sizes) > count:
            cursor = found[-1].key
        return [each for each in found if not phrase or _has(each, phrase)], cursor

    def broken(self, limit: int) -> list[ScheduleState]:
        return self._select("rule IS NULL ORDER BY job, name LIMIT ?", limit)

    def paused(self, job: str, limit: int) -> list[ScheduleState]:
        return self._select("paused AND job = ? ORDER BY name LIMIT ?", job, limit, call="NULL")

    def parked_queues(self, job: str, limit: int) -> list[str]:
        parked = "parked = TRUE AND job || '' = ? AND queue IS NOT NULL"
        rows = self._database.read(f"SELECT DISTINCT queue FROM schedules WHERE {parked} LIMIT ?", job, limit)
        return [queue for (queue,) in rows]

    def page(
        self, job: str | None, after: tuple[str, str], limit: int, calls: bool = True
    ) -> list[ScheduleState]:
        index, bounds = _following(job, after)
        return self._select(f"{index} ORDER BY job, name LIMIT ?", *bounds, limit, call=_CALL[calls])

    def from_clients(self, job: str, after: str, limit: int) -> list[ScheduleState]:
        return self._select("job = ? AND name > ? ORDER BY name LIMIT ?", job, after, limit, call=_SMALL_CALL)

    def soonest(self, job: str, limit: int, calls: bool = True) -> list[ScheduleState]:
        firing = "job = ? AND next_at IS NOT NULL AND NOT paused ORDER BY next_at, name LIMIT ?"
        schedules = self._select(firing, job, limit, call=_CALL[calls])
        if missing := limit - len(schedules):
            others = "job = ? AND (next_at IS NULL OR paused) ORDER BY name LIMIT ?"
            schedules += self._select(others, job, missing, call=_CALL[calls])
        return schedules

    def summary(self, jobs: Collection[str]) -> dict[str, ScheduleSummary]:
        """Each part reads an index alone, or only its first entry."""
        of_job = "FROM schedules AS own WHERE own.job = counted.job"
        soonest = f"SELECT next_at {of_job} AND next_at IS NOT NULL AND NOT paused ORDER BY next_at LIMIT 1"
        counted = "SELECT job, count(*) AS total FROM schedules WHERE job IN ? GROUP BY job"
        paused = f"SELECT count(*) {of_job} AND paused"
        query = f"SELECT job, total, ({paused}), ({soonest}) FROM ({counted}) AS counted"
        return {job: ScheduleSummary(*row) for job, *row in self._database.read(query, jobs)}

    def next_unparked(self, job: str) -> float | None:
        firing = "job = ? AND next_at IS NOT NULL AND CASE WHEN NOT (paused OR parked) THEN TRUE END"
        query = f"SELECT next_at FROM schedules WHERE {firing} ORDER BY next_at LIMIT 1"
        return read_value(self._database, float, query, job)

    def next_due(self) -> float:
        firing = "parked = FALSE AND next_at IS NOT NULL"
        query = f"SELECT next_at FROM schedules WHERE {firing} ORDER BY next_at LIMIT 1"
        due = read_value(self._database, float, query)
        return inf if due is None else due

    def due(self, now: float, limit: int, max_bytes: int) -> list[ScheduleState]:
        earliest = "parked = FALSE AND next_at <= ? ORDER BY next_at, job, name LIMIT ?"
        return self._select(earliest, now, fitting(self._sizes(earliest, now, limit), max_bytes))

    def park(self, schedules: Sequence[ScheduleState]) -> None:
        if schedules:
            change(self._database, "schedules", _columns(schedules, "job", "name"), {"parked": True}, {})

    def unpark(self, jobs: Mapping[str, str], paused_queues: Collection[str], now: float, limit: int) -> int:
        in_open_queues = [job for job, queue in jobs.items() if queue not in paused_queues]
        # Joined to an empty text, the job cannot lure the planner into reading all of its schedules.
        free = "CASE WHEN queue IS NULL THEN job || '' IN ? ELSE job || '' IN ? AND NOT (queue IN ?) END"
        parked = f"parked = TRUE AND NOT paused AND {free}"
        query = f"SELECT job, name FROM schedules WHERE {parked} ORDER BY next_at LIMIT ?"
        if rows := self._database.read(query, in_open_queues, [*jobs], [*paused_queues], limit):
            keys = {"job": [job for job, _ in rows], "name": [name for _, name in rows]}
            change(self._database, "schedules", keys, {"parked": False, "resumed_at": now}, {})
        return len(rows)

    def set_paused(self, schedule: ScheduleState, paused: bool) -> None:
        change(self._database, "schedules", _columns([schedule], "job", "name"), {"paused": paused}, {})

    def last_seen(self) -> float | None:
        return read_value(self._database, float, "SELECT max(seen_at) FROM schedules")

    def clock_steps(self) -> list[ClockStep]:
        query = "SELECT number, seconds, noticed_at, runs_below, job, name FROM clock_steps ORDER BY number"
        return [
            ClockStep(number, seconds, noticed_at, runs_below, None if job is None else (job, name))
            for number, seconds, noticed_at, runs_below, job, name in self._database.read(query)
        ]

    def save_clock_step(self, clock_step: ClockStep) -> None:
        if clock_step.is_done:
            self._database.write("DELETE FROM clock_steps WHERE number = ?", clock_step.number)
            return
        job, name = clock_step.schedules_after or (None, None)
        fields = {each: getattr(clock_step, each) for each in ("seconds", "noticed_at", "runs_below")}
        put(self._database, "clock_steps", {"number": clock_step.number}, fields | {"job": job, "name": name})

    def _keyed(self, keys: set[tuple[str, str]], condition: str, call: str = "call") -> list[ScheduleState]:
        """The index joins a job and a name into one text, which another pair may share."""
        joined = [job + name for job, name in keys]
        schedules = self._select(f"{SCHEDULE_KEY} IN ? AND {condition}", joined, call=call) if keys else []
        return sorted((each for each in schedules if each.key in keys), key=attrgetter("key"))

    def _sizes(self, condition: str, *values: Any) -> list[int]:
        rows = self._database.read(f"SELECT {_SIZE} FROM schedules WHERE {condition}", *values)
        return [size for (size,) in rows]

    def _select(self, condition: str, *values: Any, call: str = "call") -> list[ScheduleState]:
        columns = ", ".join(("job", "name", "rule", call, *_PROGRESS, "paused", "options", *_LAST_RUN))
        rows = self._database.read(f"SELECT {columns} FROM schedules WHERE {condition}", *values)
        return list(map(_schedule, rows))


def _following(job: str | None, after: tuple[str, str]) -> tuple[str, list[Any]]:
    """The condition for the schedules after this key, of one job or of all, and its values."""
    after_job, after_name = after
    if job is None:
        # The code's schedule has the empty name, but no job has, so ("", "") is before them all.
        return "(job, name) > (?, ?)", [*after]
    if after_job == job:
        return "job = ? AND name > ?", [job, after_name]
    return ("job = ? AND name >= ''", [job]) if after_job < job else ("FALSE", [])


def _has(schedule: ScheduleState, phrase: Phrase) -> bool:
    options = schedule.options
    texts = schedule.job, schedule.name, options.queue, options.limit_key
    packed = schedule.call, pack_meta(options.meta)
    return any(map(phrase.is_in_text, texts)) or any(map(phrase.is_in_packed, packed))


def _schedule(row: Sequence[Any]) -> ScheduleState:
    job, name, rule, call, *progress, paused, options, run, state, ended_at = row
    schedule = ScheduleState(job, name, _rule(rule), call or b"", *progress)
    schedule.stalled, schedule.paused = bool(schedule.stalled), bool(paused)
    schedule.last_run = run and LastRun(run, state, ended_at)
    try:
        schedule.options = _decode_options(options) if options else _NO_OPTIONS
    except ValueError:  # It stops, rather than run outside its queue or its limit.
        schedule.rule = None
    return schedule


def _columns(schedules: Sequence[ScheduleState], *names: str) -> Columns:
    return {name: list(map(attrgetter(name), schedules)) for name in names}


@lru_cache(maxsize=4096)
def _rule(stored: bytes | None) -> Schedule | None:
    try:
        rule: Schedule = _decode_rule(stored or b"")
    except (ValueError, TypeError):  # A bad row stops only its own schedule.
        return None
    return rule
