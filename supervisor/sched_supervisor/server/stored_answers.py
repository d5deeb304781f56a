"""With no supervisor to ask, a command answers its own questions from the store, through the same views."""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from random import Random
from typing import Any

from sched_protocol import requests
from sched_protocol.errors import Refused, Unreachable
from sched_protocol.locations import INBOX
from sched_protocol.records import REVISION, Status, to_datetime
from sched_supervisor.core.clock import Clock, Now
from sched_supervisor.core.core import Core, Settings
from sched_supervisor.core.queries import answers, run_views
from sched_supervisor.store import Store, StoreError
from sched_supervisor.store.database import Row
from sched_supervisor.store.location import MEMORY, postgres_url, require_psycopg, sqlite_path
from sched_supervisor.store.reader import NoStore, Reader, T
from sched_supervisor.store.sqlite import store_file
from sched_supervisor.store.sqlite.reader import SqliteReader


def open_reader(location: str) -> Reader:
    if (url := postgres_url(location)) is None:
        if (path := sqlite_path(location)) == MEMORY:
            raise NoStore("A store in memory ends with its supervisor.")
        return SqliteReader(path)
    require_psycopg()
    from sched_supervisor.store.postgres.reader import PostgresReader

    return PostgresReader(url)


class StoredAnswers:
    """Its core is never advanced, so it has all as the last supervisor left it. Raises StoreError."""

    def __init__(self, reader: Reader, folder: str | None) -> None:
        """`folder` is the state folder, which has an inbox of its own."""
        self._reader = reader
        self._folder = folder
        self._version: object = None

    def answer(self, request: requests.Request[Any]) -> Any:
        if type(request) is requests.FindRequest:
            return self._find(request.request_id)
        return self._with_core(lambda: self._answer(request))

    def count_waiting(self) -> int:
        """How many requests are in the inboxes that can be read."""
        return sum(
            count for (count,) in self._read_inboxes("SELECT count(*) FROM inbox WHERE refusal IS NULL")
        )

    def _with_core(self, work: Callable[[], T]) -> T:
        def load_and_work(version: object) -> T:
            if version != self._version:
                self._store = Store(self._reader, is_read_only=True)
                clock = Clock(Now(time.time(), time.monotonic()))
                self._core = Core(self._store, Settings(), clock, Random(), is_read_only=True)
                self._version = version
            return work()

        return self._reader.at_one_moment(load_and_work)

    def _answer(self, request: requests.Request[Any]) -> Any:
        match request:
            case requests.GetRun():
                return run_views.run_status(self._core, request.run)
            case requests.ReadOutput():
                return run_views.output_page(self._core, request)
            case requests.GetStatus():
                return self._status()
        return answers.read(self._core, request)

    def _status(self) -> Status:
        return Status(
            pid=os.getpid(),
            host="",
            store=self._reader.label,
            started_at=to_datetime(self._core.clock.wall),
            ready=False,
            stopping=False,
            paused=self._core.catalog.paused("", ""),
            jobs=len(self._core.catalog.jobs),
            workers=0,
            runs=self._store.runs.counts.states(),
            revision=REVISION,
        )

    def _find(self, request_id: bytes) -> tuple[int, int] | None:
        """The inboxes come first, as a supervisor may move the request from there to the store."""
        waiting = self._read_inboxes("SELECT refusal FROM inbox WHERE token = ?", request_id)
        if runs := self._with_core(lambda: self._store.receipts.get([request_id]).get(request_id)):
            return runs[0], runs[-1]
        for (refusal,) in waiting:
            if refusal:
                raise Refused(refusal)
            raise Unreachable("That run waits in the inbox, and has no id until a supervisor takes it.")
        return None

    def _read_inboxes(self, sql: str, *values: Any) -> list[Row]:
        rows: list[Row] = []
        if self._reader.shared:
            with suppress(StoreError):
                rows += self._reader.at_one_moment(lambda _: self._reader.read(sql, *values))
        if self._folder:
            path = os.path.join(self._folder, INBOX)
            # It takes no lock, which would hold up enqueues.
            with (
                suppress(StoreError, sqlite3.Error),
                closing(store_file.connect(path, "ro", immutable=1)) as inbox,
            ):
                rows += inbox.execute(sql, values).fetchall()
        return rows
