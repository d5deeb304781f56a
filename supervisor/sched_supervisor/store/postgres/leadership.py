"""Only one supervisor, the leader, may write to a PostgreSQL store.

The leader holds an advisory lock on the very connection that it writes through, so it cannot outlive the
lock. Each new leader also raises the epoch, which every transaction checks.
"""

from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from sched_jobs.net.postgres import questions
from sched_jobs.net.postgres.server import PEER_TIMEOUT
from sched_protocol.inbox.postgres import CREATE_INBOX, LOCK_NAMESPACE, SCHEMA
from sched_supervisor.core.store import StoreError
from sched_supervisor.store import migrations, schema
from sched_supervisor.store.database import NotLeader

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
BEGIN_ALONE = [("BEGIN", ()), (f"SELECT pg_advisory_xact_lock({LOCK_NAMESPACE}, 0)", ())]
"""Transactions that begin so take turns."""
HAS_STORE = f"SELECT 1 FROM pg_tables WHERE schemaname = '{SCHEMA}' AND tablename = 'leader'"
LEADERS_LOCK = f"""locktype = 'advisory' AND (classid, objid, objsubid) = ({LOCK_NAMESPACE}, 1, 2) AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
"""This is its row in `pg_locks`."""

_MIGRATION_SECONDS = 3600.0
_TRY_LOCK = f"SELECT pg_try_advisory_lock({LOCK_NAMESPACE}, 1)"
# The server's timeouts miss a leader that froze in the middle of sending or receiving.
_EVICT = f"""SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE {LEADERS_LOCK} AND usename = session_user AND wait_event_type = 'Client'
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
        is_new = not has_store(session) and create_store(session)
        _migrate(session, read_format(session, address.label))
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


def has_store(session: Session) -> bool:
    return bool(session.run(HAS_STORE))


def create_store(session: Session) -> bool:
    """Returns False if another has done it meanwhile, as `sched keys` may without the lead."""
    session.held += BEGIN_ALONE
    if is_new := not has_store(session):
        session.held += [(sql, ()) for sql in (CREATE_INBOX, *schema.statements(TYPES), *_LEADER)]
    session.run("COMMIT")
    return is_new


def read_format(session: Session, label: str) -> int:
    """Raises StoreError if it is newer than ours."""
    formats = session.run(f"SELECT format FROM {SCHEMA}.leader")
    if len(formats) != 1:
        raise StoreError(f"The store {label} is damaged: its table `leader` must have one row.")
    found: int = formats[0][0]
    schema.check_format(label, found)
    return found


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
