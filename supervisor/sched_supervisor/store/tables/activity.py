"""These tables hold what the charts and the notifier must remember through a restart."""

from collections.abc import Collection

from sched_supervisor.store.database import Database, put, read_value

_MOST_OUTAGES = 500
_ADD = (
    "ON CONFLICT (step, start) DO UPDATE SET succeeded = activity.succeeded + excluded.succeeded,"
    " failed = activity.failed + excluded.failed,"
    " ready = CASE WHEN excluded.ready > activity.ready THEN excluded.ready ELSE activity.ready END"
)

Counts = tuple[int, int, int]
"""The runs that succeeded, those that failed, and the most that were ready."""


class ActivityTables:
    def __init__(self, database: Database) -> None:
        self._database = database

    def served_until(self) -> float | None:
        return read_value(self._database, float, "SELECT served_until FROM meta")

    def note_served(self, now: float) -> None:
        self._database.write("UPDATE meta SET served_until = ?", now)

    def add(self, at: float, steps: Collection[int], counts: Counts) -> None:
        """Add to the period of each length that holds this time."""
        rows = ", ".join(["(?, ?, ?, ?, ?)"] * len(steps))
        values = [value for step in steps for value in (step, int(at // step * step), *counts)]
        self._database.write(f"INSERT INTO activity VALUES {rows} {_ADD}", *values)

    def periods(self, step: int) -> dict[int, Counts]:
        query = "SELECT start, succeeded, failed, ready FROM activity WHERE step = ?"
        return {row[0]: row[1:] for row in self._database.read(query, step)}

    def add_outage(self, start: float, end: float) -> None:
        put(self._database, "outages", {"ended_at": end}, {"began_at": start})

    def outages(self, since: float) -> list[tuple[float, float]]:
        """The latest of those that ended after this time, oldest first."""
        query = "SELECT began_at, ended_at FROM outages WHERE ended_at > ? ORDER BY ended_at DESC LIMIT ?"
        return self._database.read(query, since, _MOST_OUTAGES)[::-1]

    def prune(self, now: float, periods: int, longest_step: int) -> None:
        """What lies ahead goes too, as it was stored before the clock was set back."""
        sql = "DELETE FROM activity WHERE start + step * ? < ? OR start > ?"
        self._database.write(sql, periods, int(now), int(now))
        sql = "DELETE FROM outages WHERE ended_at < ? OR ended_at > ?"
        self._database.write(sql, now - periods * longest_step, now)

    def incidents(self) -> bytes | None:
        return read_value(self._database, bytes, "SELECT incidents FROM notifier")

    def save_incidents(self, incidents: bytes) -> None:
        put(self._database, "notifier", {"id": 0}, {"incidents": incidents})
