"""A Store puts the tables together on one database, and commits what a turn has written to them."""

import os
import time

from sched_protocol.inbox.postgres import STORE_NAME
from sched_supervisor.core.store import Room

from .database import Database, read_value
from .location import DEFAULT_FILE, postgres_url, require_psycopg, sqlite_path
from .sqlite.database import Sqlite
from .tables.activity import ActivityTables
from .tables.counts import RunCountsTable
from .tables.dependencies import DependencyTables
from .tables.history import HistoryTables
from .tables.idempotency import IdempotencyTable
from .tables.jobs import JobTables
from .tables.rate_log import RateLogTable
from .tables.receipts import ReceiptTable
from .tables.runs import RunTable
from .tables.schedules import ScheduleTable
from .tables.search import RunSearch
from .tables.streaks import StreakTable
from .tables.unique_keys import UniqueKeyTable
from .tables.workflows import WorkflowTables


class Store:
    def __init__(self, database: Database, is_read_only: bool = False) -> None:
        self.database = database
        self.label = database.label
        """It names the store in logs, and holds no password."""
        self.is_new = database.is_new
        self.shared = database.shared
        """Whether supervisors on other machines may use it too."""
        self.inbox = database.inbox
        self._file = database.file if isinstance(database, Sqlite) else None
        self.is_untidy = False
        """Whether there may be free space to give back to the disk. On a server, autovacuum sees to that."""
        self._counts_table = RunCountsTable(database)
        self.runs = RunTable(database, self._counts_table)
        self.lanes = self.runs.lanes
        self.dependencies = DependencyTables(database)
        self.workflows = WorkflowTables(database, self._counts_table)
        self.unique_keys = UniqueKeyTable(database)
        self.rate_log = RateLogTable(database)
        self.search = RunSearch(database, self.runs.counts)
        self.history = HistoryTables(database, self.runs)
        self.schedules = ScheduleTable(database)
        self.streaks = StreakTable(database)
        self.activity = ActivityTables(database)
        self.jobs = JobTables(database)
        self.idempotency = IdempotencyTable(database)
        self.receipts = ReceiptTable(database)
        if is_read_only:
            return
        if self.shared:
            self.idempotency.keep_newest()
        self._skip_ids_if_restored()

    @property
    def round_trips(self) -> int:
        return self.database.round_trips

    def room(self, incoming: int) -> Room | None:
        return self._file.room(incoming) if self._file else None  # A server's disk cannot be seen from here.

    def commit(self) -> None:
        """A turn that only reads costs no commit."""
        self._counts_table.commit()
        if self.runs.has_deleted:
            self.runs.has_deleted = False
            self.is_untidy = self._file is not None

    def rollback(self) -> None:
        """Undo the turn, in the run counts too. Never fails."""
        self._counts_table.rollback()
        self.lanes.fronts.clear()

    def reload(self) -> None:
        """Start afresh after a failure, which may have hidden a commit that did land."""
        self.rollback()
        self.database.recover()
        self._counts_table.load()
        self.dependencies.load()
        self.workflows.load()
        self.idempotency.load()

    def keep_alive(self) -> None:
        """Call about once a second, to stay the leader and to notice that the store is gone."""
        self.database.keep_alive()
        self._note_id()
        self.is_untidy = self._file is not None

    def tidy(self) -> None:
        """Call at the start of a turn. It gives a chunk of the space that was freed back to the disk."""
        if self._file and self.is_untidy:
            self.is_untidy = self._file.tidy()

    def name(self) -> str:
        """Applications tell by this whether a connection of theirs leads to the store."""
        return (read_value(self.database, str, f"SELECT {STORE_NAME}") or "") if self.shared else ""

    def swap_leader_location(self, location: bytes) -> bytes:
        """Record where the leader of a `shared` store runs. Returns what the one before it recorded."""
        ((last,),) = self.database.read("SELECT location FROM leader")
        self.database.write("UPDATE leader SET location = ?", location)
        self.commit()
        return bytes(last)

    def close(self) -> None:
        """What was not committed is dropped."""
        self._note_id()
        self.database.close()

    def _note_id(self) -> None:
        if self._file:
            self._file.note_id(self._counts_table.committed_id)

    def _skip_ids_if_restored(self) -> None:
        """A copy has its original's fingerprint. One that has taken its place lags behind the noted id."""
        database = self.database
        noted_id = self._file.noted_id if self._file else 0
        ((stored,),) = database.read("SELECT fingerprint FROM meta")  # It is NULL until the first start.
        is_copy = stored is not None and (stored != database.fingerprint or noted_id is None)
        if is_copy or (noted_id or 0) > self._counts_table.last_id:
            self._counts_table.skip_ids(time.time())
        if stored != database.fingerprint:
            database.write("UPDATE meta SET fingerprint = ?", database.fingerprint)
        self.commit()
        self._note_id()


def open_store(url: str | None, state: str) -> Store:
    """Open or create the store that `url` names or, with none, the one in the state folder."""
    database = open_database(url or os.path.join(os.path.abspath(state), DEFAULT_FILE))
    try:
        return Store(database)
    except BaseException:
        database.close()
        raise


def open_database(location: str) -> Database:
    url = postgres_url(location)
    if url is None:
        return Sqlite(sqlite_path(location))
    require_psycopg()
    from .postgres.database import Postgres

    return Postgres(url)
