"""These tables say which runs follow which, and which cascades have yet to reach all their followers.

A cascade is a row, so it goes on in later turns and after a restart, however many followers there are.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import starmap, takewhile
from typing import NamedTuple

from sched_supervisor.core.model import ParentStatus
from sched_supervisor.store.database import Database, Row, change
from sched_supervisor.store.schema import PARENT_KEY, RUN_KEY

_PRUNED_ROWS = 2000
_ROWS = "SELECT parent, run, any_end FROM dependencies"
_WORST = f"FROM dependencies WHERE {RUN_KEY} = runs.id + 0 ORDER BY status DESC, {PARENT_KEY} DESC LIMIT 1"


class _Cascade(NamedTuple):
    parent: int
    status: int
    last_run: int
    """The last follower that it has reached, or 0."""


class DependencyTables:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._served = 0
        """The parent whose cascade had the last turn."""
        self.load()

    def load(self) -> None:
        ((newest, cascades, retired),) = self._database.read(
            f"SELECT (SELECT run FROM dependencies ORDER BY {RUN_KEY} DESC LIMIT 1),"
            " (SELECT parent FROM cascades ORDER BY parent LIMIT 1),"
            " (SELECT run FROM retired_followers ORDER BY run LIMIT 1)"
        )
        self._newest: int = newest or 0
        """No run after this has a parent or a follower, so most runs need no look-up."""
        self.has_cascades = cascades is not None
        self._has_retired = retired is not None

    def add(self, runs: Sequence[int], parents: Mapping[int, ParentStatus], any_end: bool = False) -> None:
        self._newest = max(self._newest, *runs)
        ordered = sorted(parents)
        rows = {
            "parent": [parent for parent in ordered for _ in runs],
            "run": [*runs] * len(ordered),
            "status": [int(parents[parent]) for parent in ordered for _ in runs],
        }
        self._database.insert("dependencies", {"any_end": any_end}, rows)

    def awaited(self, run: int, limit: int) -> dict[int, bool]:
        unfinished = f"{RUN_KEY} = ? AND status = {ParentStatus.UNFINISHED:d}"
        query = (
            f"SELECT parent, any_end FROM dependencies WHERE {unfinished} ORDER BY {PARENT_KEY} DESC LIMIT ?"
        )
        return dict(self._database.read(query, run, limit)) if run <= self._newest else {}

    def announce(self, parents: Collection[int], status: ParentStatus) -> None:
        if ids := [parent for parent in parents if parent < self._newest]:
            self._database.write(
                f"INSERT INTO cascades (parent, status, last_run)"
                f" SELECT id, {status:d}, 0 FROM runs WHERE id IN ?"
                " AND (SELECT 1 FROM dependencies WHERE parent = id LIMIT 1) IS NOT NULL"
                " ON CONFLICT (parent) DO UPDATE SET status = excluded.status, last_run = 0",
                ids,
            )
            self.has_cascades = True

    def next_followers(self, limit: int) -> set[int]:
        query = "SELECT parent, status, last_run FROM cascades WHERE parent > ? ORDER BY parent LIMIT ?"
        cascades = list(starmap(_Cascade, self._database.read(query, self._served, limit)))
        is_all = not self._served and len(cascades) < limit
        served, rows = self._next_rows(cascades, limit)
        statuses = {cascade.parent: cascade.status for cascade in served}
        if rows:
            parents, runs, _ = map(list, zip(*rows, strict=True))
            each = {"status": [_as_seen(statuses[parent], any_end) for parent, _, any_end in rows]}
            change(self._database, "dependencies", {"parent": parents, "run": runs}, {}, each)
        done = list(statuses)
        self._served = done[-1] if done else 0
        if len(rows) == limit:
            self._served, last_run, _ = rows[-1]
            self._database.write("UPDATE cascades SET last_run = ? WHERE parent = ?", last_run, self._served)
            done = [parent for parent in done if parent < self._served]
        if done:
            self._database.write("DELETE FROM cascades WHERE parent IN ?", done)
        if is_all and len(done) == len(cascades):
            self.has_cascades = False
            self._served = 0
        return {run for _, run, _ in rows}

    def worst_parents(self, runs: Collection[int]) -> dict[int, tuple[int, ParentStatus]]:
        query = f"SELECT id, (SELECT parent {_WORST}), (SELECT status {_WORST}) FROM runs WHERE id IN ?"
        rows = self._database.read(query, ids) if (ids := self._followers_among(runs)) else []
        return {run: (parent, ParentStatus(status)) for run, parent, status in rows if parent is not None}

    def waive_deleted(self, runs: Collection[int]) -> None:
        if ids := self._followers_among(runs):
            sql = f"DELETE FROM dependencies WHERE {RUN_KEY} IN ? AND status = {ParentStatus.DELETED:d}"
            self._database.write(sql, ids)

    def retire(self, runs: Collection[int]) -> None:
        if ids := self._followers_among(runs):
            self._database.write(
                "INSERT INTO retired_followers (run) SELECT id FROM runs WHERE id IN ?"
                f" AND (SELECT 1 {_WORST}) IS NOT NULL ON CONFLICT DO NOTHING",
                ids,
            )
            self._has_retired = True

    def prune(self) -> bool:
        if not self._has_retired:
            return False
        retired = self._database.read("SELECT run FROM retired_followers ORDER BY run LIMIT ?", _PRUNED_ROWS)
        runs = [run for (run,) in retired]
        chunk = f"SELECT parent, run FROM dependencies WHERE {RUN_KEY} IN ? ORDER BY {RUN_KEY} LIMIT ?"
        rows = self._database.read(chunk, runs, _PRUNED_ROWS) if runs else []
        if rows:
            parents, followers = map(list, zip(*rows, strict=True))
            self._database.delete("dependencies", {"parent": parents, "run": followers})
        if runs and len(rows) < _PRUNED_ROWS:
            self._database.write("DELETE FROM retired_followers WHERE run IN ?", runs)
        self._has_retired = _PRUNED_ROWS in (len(runs), len(rows))
        return self._has_retired

    def _next_rows(self, cascades: list[_Cascade], limit: int) -> tuple[list[_Cascade], list[Row]]:
        """Cascades that are yet to begin are served together, and one that is under way alone."""
        if not cascades:
            return [], []
        if fresh := list(takewhile(lambda cascade: not cascade.last_run, cascades)):
            query = f"{_ROWS} WHERE parent IN ? ORDER BY parent, run LIMIT ?"
            return fresh, self._database.read(query, [cascade.parent for cascade in fresh], limit)
        first = cascades[0]
        query = f"{_ROWS} WHERE parent = ? AND run > ? ORDER BY run LIMIT ?"
        return [first], self._database.read(query, first.parent, first.last_run, limit)

    def _followers_among(self, runs: Collection[int]) -> list[int]:
        return [run for run in runs if run <= self._newest]


def _as_seen(status: int, any_end: bool) -> int:
    return int(ParentStatus.SUCCEEDED) if any_end and status != ParentStatus.UNFINISHED else status
