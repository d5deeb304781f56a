"""Only one supervisor, the leader, may write to a PostgreSQL store.

The leader holds an advisory lock on the very connection that it writes through, so it cannot outlive the
lock. Each new leader also raises the epoch, which every transaction checks.
"""

from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from sched_jobs.inbox.postgres import CREATE_INBOX, LOCK_NAMESPACE, SCHEMA
from sched_jobs.net.postgres import questions
from sched_jobs.net.postgres.server import PEER_TIMEOUT
from sched_supervisor.core.store import StoreError
from sched_supervisor.store import migrations, schema
from sched_supervisor.store.database import NotLeader
from sched_supervisor.store.tables.keys import Keyring, read_keyring

from .address import Address
from .session import DEPOSED, Session, closing_on_failure, deposed, open_session

TYPES = {
    "integer": "bigint",
    "real": "float8",
    "text": 'text COLLATE "C"',
    "bytes": "bytea",
    "flag": "boolean",
}

TABLE = "to_regclass('runs')::oid::bigint"
"""It changes when a dump is restored."""
FENCE = f"SELECT fence(CASE WHEN {TABLE} = $2 THEN $1::bigint END)"
"""It fails unless the epoch and the table are those of the given term."""

_MIGRATION_SECONDS = 3600.0
_TRY_LOCK = f"SELECT pg_try_advisory_lock({LOCK_NAMESPACE}, 1)"
# The server's timeouts miss a leader that froze in the middle of sending or receiving.
_EVICT = f"""SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND (classid, objid, objsubid) = ({LOCK_NAMESPACE}, 1, 2) AND granted
    AND datname = current_database() AND usename = session_user AND wait_event_type = 'Client'
    AND state_change < now() - interval '{PEER_TIMEOUT + 2} s'"""
_LEADER = [
    "CREATE TABLE leader (format bigint NOT NULL, epoch bigint NOT NULL, location bytea NOT NULL)",
    # A publication forbids changing a table whose rows cannot be told apart.
    *(f"ALTER TABLE {table} REPLICA IDENTITY FULL" for table in ("leader", *schema.keyless_tables())),
    f"INSERT INTO leader VALUES ({schema.FORMAT}, 0, '')",
    # FOR SHARE makes a takeover wait for the transaction that has passed the check.
    f"""CREATE FUNCTION fence(mine bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        PERFORM FROM leader WHERE epoch = mine FOR SHARE;
        IF NOT FOUND THEN RAISE SQLSTATE '{DEPOSED}'; END IF;
    END $$""",
]

_GRACE_SECONDS = 1.0
"""After an outage a standby lets the leader reconnect first, so that the leader's own runs go on."""

_standing_by: dict[str, tuple[Session, float]] = {}
"""A standby keeps its session, with the time of its next try, so that a try costs no new server process."""


class Term(NamedTuple):
    """A term is one supervisor's time as the leader."""

    epoch: int
    table: int
    fingerprint: str


def take_over(address: Address) -> tuple[Session, Term, bool]:
    """Become the leader. Returns the session, its term, and whether the store had to be made."""
    session, not_before = _standing_by.get(address.url) or (open_session(address), 0.0)
    if not _is_alive(session):
        session = open_session(address)
        not_before = monotonic() + _GRACE_SECONDS
    _standing_by[address.url] = session, not_before
    with closing_on_failure(session):
        locked = monotonic() >= not_before and _lock(session)
    if not locked:
        raise NotLeader(f"Another supervisor leads the store {address.label}.")
    del _standing_by[address.url]
    with closing_on_failure(session):
        ((is_new,),) = session.run("SELECT to_regclass('leader') IS NULL")
        if is_new:
            session.run_together([CREATE_INBOX, *schema.statements(TYPES), *_LEADER])
        formats = session.run("SELECT format FROM leader")
        if len(formats) != 1:
            raise StoreError(f"The store {address.label} is damaged: its table `leader` must have one row.")
        ((found,),) = formats
        schema.check_format(address.label, found)
        _migrate(session, found)
        # It holds no records, so it is no part of the format.
        if session.run(f"SELECT 1 WHERE to_regclass('{questions.TABLE}') IS NULL"):
            session.run(questions.CREATE)
        ((epoch, table),) = session.run(f"UPDATE leader SET epoch = epoch + 1 RETURNING epoch, {TABLE}")
        return session, Term(epoch, table, f"{_cluster_id(session)} {table}"), is_new


def resume(address: Address, term: Term) -> Session:
    """Lead again after a lost connection, unless another has led in the meantime."""
    session = open_session(address)
    with closing_on_failure(session):
        locked = _lock(session)
        if session.run("SELECT epoch FROM leader") != [(term.epoch,)]:
            raise deposed(address.label)
        if not locked:
            cause = f"{address.label} has yet to notice that the last connection is gone."
            raise StoreError(cause, transient=True)
    return session


def _migrate(session: Session, found: int) -> None:
    if found < schema.FORMAT:
        steps = migrations.statements(found, TYPES, is_postgres=True)
        session.run_together([*steps, f"UPDATE leader SET format = {schema.FORMAT}"], _MIGRATION_SECONDS)


def _cluster_id(session: Session) -> int:
    """Two fresh servers number their tables alike, so that number alone cannot tell a store from its copy."""
    with suppress(StoreError):  # A hosted server may withhold it.
        return int(session.run("SELECT system_identifier FROM pg_control_system()")[0][0])
    return 0


def _is_alive(session: Session) -> bool:
    if not session.is_open:
        return False
    try:
        session.run("SELECT", timeout=PEER_TIMEOUT)
    except StoreError:
        session.close()
        return False
    return True


def _lock(session: Session) -> bool:
    ((locked,),) = session.run(_TRY_LOCK, timeout=PEER_TIMEOUT)
    if not locked:
        session.run(_EVICT, timeout=PEER_TIMEOUT)
    return bool(locked)


class StandbyKeyReader:
    """A standby reads the keys without the leader's lock, so that it can admit peers too."""

    def __init__(self, url: str) -> None:
        self._address = Address(url)
        self._session: Session | None = None

    def keyring(self) -> Keyring:
        """Raises StoreError."""
        if self._session is None or not self._session.is_open:
            self._session = Session(self._address)
            self._session.run(f"SET search_path = {SCHEMA}", timeout=PEER_TIMEOUT)
        session = self._session
        return read_keyring(lambda sql: session.run(sql, timeout=PEER_TIMEOUT))

    def close(self) -> None:
        if self._session:
            self._session.close()
