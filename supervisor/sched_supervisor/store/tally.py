"""Keeps the census and the last id in the store, so that a start never counts the queue."""

from collections import defaultdict

from ..core.census import Census
from ..core.stages import Stage
from .database import Database, replace

Group = tuple[str, str, Stage]
"""A job, a queue and a stage."""

_UNCOUNTED = 1000


class Tally:
    """The stored census covers the runs up to `counted_to`, and a start counts the few after that.

    So a commit that touches only those few writes nothing here.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.census = Census()
        self.load()

    def load(self) -> None:
        read = self._database.read
        ((self._counted_to,),) = read("SELECT counted_to FROM tally")
        stored = read("SELECT job, queue, stage, runs FROM census")
        recent = read(
            "SELECT job, queue, stage, count(*), max(id) FROM runs WHERE id > ? GROUP BY job, queue, stage",
            self._counted_to,
        )
        self.census.by_job.clear()
        self.census.by_stage.clear()
        for row in stored + recent:
            self.census.add(*row[:4])
        self._last_id: int = max([self._counted_to, *(row[4] for row in recent)])
        self._unsaved: set[Group] = {row[:3] for row in recent}
        self._turn: defaultdict[Group, int] = defaultdict(int)
        self._committed_id = self._last_id
        self._must_save = False

    def take_ids(self, count: int) -> int:
        """Returns the first."""
        self._last_id += count
        return self._last_id - count + 1

    def add(self, group: Group, count: int) -> None:
        self.census.add(*group, count)
        self._turn[group] += count

    def note_change(self, oldest: int) -> None:
        """Runs from this id on have changed their group, or are gone."""
        if oldest <= self._counted_to:
            self._must_save = True

    def commit(self) -> None:
        self._unsaved.update(self._turn)
        if self._must_save or self._last_id - self._counted_to > _UNCOUNTED:
            self._save()
            self._database.commit()
            self._counted_to, self._must_save = self._last_id, False
            self._unsaved.clear()
        else:
            self._database.commit()
        self._turn.clear()
        self._committed_id = self._last_id

    def rollback(self) -> None:
        self._database.rollback()
        for group, count in self._turn.items():
            self.census.add(*group, -count)
        self._turn.clear()
        self._last_id, self._must_save = self._committed_id, False

    def _save(self) -> None:
        jobs = {job for job, _, _ in self._unsaved}
        rows = [(job, *key, count) for job in jobs for key, count in self.census.by_job[job].items()]
        replace(self._database, "census", jobs, ("job", "queue", "stage", "runs"), rows)
        if self._last_id != self._counted_to:
            self._database.write("UPDATE tally SET counted_to = ?", self._last_id)
