"""The schedules, and how far each has come."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import accumulate, starmap
from operator import attrgetter
from typing import Any

from msgspec import msgpack

from sched_protocol.schedules import Schedule
from sched_supervisor.core.model import Plan, Setback
from sched_supervisor.store.database import Columns, Database, change, put
from sched_supervisor.store.schema import PLAN_KEY

_PROGRESS = ("anchor", "next_at", "seen_at", "resumed_at", "skip")
_decode_rule = msgpack.Decoder(Schedule).decode


class PlanTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, plan: Plan) -> None:
        self._database.check_key(plan.job, plan.name)
        rule = None if plan.rule is None else msgpack.encode(plan.rule)
        fields = {name: getattr(plan, name) for name in _PROGRESS}
        fields |= {"rule": rule, "call": plan.call, "parked": False}
        put(self._database, "plans", {"job": plan.job, "name": plan.name}, fields)

    def advance(self, plans: Sequence[Plan]) -> None:
        if plans:
            change(self._database, "plans", _columns(plans, "job", "name"), {}, _columns(plans, *_PROGRESS))

    def remove(self, job: str, name: str | None = None) -> int:
        where, values = ("job = ?", [job]) if name is None else ("job = ? AND name = ?", [job, name])
        ((count,),) = self._database.read(f"SELECT count(*) FROM plans WHERE {where}", *values)
        if count:
            self._database.write(f"DELETE FROM plans WHERE {where}", *values)
        return int(count)

    def rename(self, old: str, new: str) -> None:
        """Where both jobs have a schedule of one name, the new job's is kept."""
        write = self._database.write
        write("DELETE FROM plans WHERE job = ? AND name IN (SELECT name FROM plans WHERE job = ?)", old, new)
        write("UPDATE plans SET job = ? WHERE job = ?", new, old)

    def get(self, job: str, names: Collection[str]) -> list[Plan]:
        return self._keyed({(job, name) for name in names}, "TRUE")

    def in_code(self, jobs: Collection[str]) -> list[Plan]:
        return self._keyed({(job, "") for job in jobs}, "TRUE")

    def stopped(self, keys: Collection[tuple[str, str]]) -> list[Plan]:
        return self._keyed(set(keys), "next_at + 0 IS NULL")

    def broken(self, limit: int) -> list[Plan]:
        return self._select("rule IS NULL ORDER BY job, name LIMIT ?", limit)

    def page(self, job: str | None, after: tuple[str, str], limit: int) -> list[Plan]:
        if job is None:
            # The code's schedule has the empty name, but no job has, so ("", "") is before them all.
            return self._select("(job, name) > (?, ?) ORDER BY job, name LIMIT ?", *after, limit)
        if after[0] > job:
            return []
        beyond, name = (">", after[1]) if after[0] == job else (">=", "")
        return self._select(f"job = ? AND name {beyond} ? ORDER BY name LIMIT ?", job, name, limit)

    def soonest(self, job: str, limit: int) -> list[Plan]:
        plans = self._select("job = ? AND next_at IS NOT NULL ORDER BY next_at, name LIMIT ?", job, limit)
        if missing := limit - len(plans):
            plans += self._select("job = ? AND next_at IS NULL ORDER BY name LIMIT ?", job, missing)
        return plans

    def summary(self, jobs: Collection[str]) -> dict[str, tuple[int, float | None]]:
        rows = self._database.read(
            "SELECT job, count(*), min(next_at) FROM plans WHERE job IN ? GROUP BY job", jobs
        )
        return {job: (count, next_at) for job, count, next_at in rows}

    def next_due(self) -> float | None:
        rows = self._database.read(
            "SELECT next_at FROM plans WHERE parked = FALSE AND next_at IS NOT NULL ORDER BY next_at LIMIT 1"
        )
        return rows[0][0] if rows else None

    def due(self, now: float, limit: int, most_bytes: int) -> list[Plan]:
        earliest = "parked = FALSE AND next_at <= ? ORDER BY next_at, job, name LIMIT ?"
        sizes = self._database.read(f"SELECT length(call) FROM plans WHERE {earliest}", now, limit)
        fitting = bisect_right(list(accumulate(size for (size,) in sizes)), most_bytes)
        return self._select(earliest, now, min(fitting + 1, limit))

    def park(self, plans: Sequence[Plan]) -> None:
        if plans:
            change(self._database, "plans", _columns(plans, "job", "name"), {"parked": True}, {})

    def unpark(self, jobs: Collection[str], now: float, limit: int) -> int:
        # Joined to an empty text, the job cannot lure the planner into reading all of its schedules.
        query = "SELECT job, name FROM plans WHERE parked = TRUE AND job || '' IN ? ORDER BY next_at LIMIT ?"
        if rows := self._database.read(query, jobs, limit):
            keys = {"job": [job for job, _ in rows], "name": [name for _, name in rows]}
            change(self._database, "plans", keys, {"parked": False, "resumed_at": now}, {})
        return len(rows)

    def last_seen(self) -> float | None:
        seen_at: float | None = self._database.read("SELECT max(seen_at) FROM plans")[0][0]
        return seen_at

    def setbacks(self) -> list[Setback]:
        query = "SELECT number, seconds, noticed_at, runs_below, job, name FROM setbacks ORDER BY number"
        return [
            Setback(number, seconds, noticed_at, runs_below, None if job is None else (job, name))
            for number, seconds, noticed_at, runs_below, job, name in self._database.read(query)
        ]

    def save_setback(self, setback: Setback) -> None:
        if setback.is_done:
            self._database.write("DELETE FROM setbacks WHERE number = ?", setback.number)
            return
        job, name = setback.plans_after or (None, None)
        fields = {name: getattr(setback, name) for name in ("seconds", "noticed_at", "runs_below")}
        put(self._database, "setbacks", {"number": setback.number}, fields | {"job": job, "name": name})

    def _keyed(self, keys: set[tuple[str, str]], condition: str) -> list[Plan]:
        """The index joins a job and a name into one text, which another pair may share."""
        joined = [job + name for job, name in keys]
        plans = self._select(f"{PLAN_KEY} IN ? AND {condition}", joined) if keys else []
        return sorted(
            (plan for plan in plans if (plan.job, plan.name) in keys), key=attrgetter("job", "name")
        )

    def _select(self, condition: str, *values: Any) -> list[Plan]:
        rows = self._database.read(
            f"SELECT job, name, rule, call, {', '.join(_PROGRESS)} FROM plans WHERE {condition}", *values
        )
        plans = list(starmap(Plan, rows))
        for plan, row in zip(plans, rows, strict=True):
            plan.rule = _rule(row[2])
        return plans


def _columns(plans: Sequence[Plan], *names: str) -> Columns:
    return {name: list(map(attrgetter(name), plans)) for name in names}


@lru_cache(maxsize=4096)
def _rule(stored: bytes | None) -> Schedule | None:
    try:
        rule: Schedule = _decode_rule(stored or b"")
    except (ValueError, TypeError):  # a bad row stops only its own schedule
        return None
    return rule
