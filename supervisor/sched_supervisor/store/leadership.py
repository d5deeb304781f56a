"""Which supervisor may write to a PostgreSQL store.

The leader holds an advisory lock on the very connection that it writes through, so it cannot outlive the
lock. Each new leader also raises the epoch, which every transaction checks.
"""

from time import monotonic

from sched_jobs.outbox import LOCKS, MAKE_INBOX

from ..core.ledger import StoreError
from . import schema
from .database import NotLeader
from .postgres_address import SILENCE, Address
from .postgres_session import DEPOSED, Session, deposed
from .postgres_setup import closing_on_failure, open_session

TYPES = {
    "integer": "bigint",
    "real": "float8",
    "text": 'text COLLATE "C"',
    "bytes": "bytea",
    "flag": "boolean",
}

_TRY_LOCK = f"SELECT pg_try_advisory_lock({LOCKS}, 1)"
# The server's timeouts miss a leader that froze in the middle of sending or receiving.
_EVICT = f"""SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND (classid, objid, objsubid) = ({LOCKS}, 1, 2) AND granted
    AND datname = current_database() AND usename = session_user AND wait_event_type = 'Client'
    AND state_change < now() - interval '{SILENCE + 2} s'"""
_LEADER = [
    "CREATE TABLE leader (format bigint NOT NULL, epoch bigint NOT NULL, seat bytea NOT NULL)",
    f"INSERT INTO leader VALUES ({schema.FORMAT}, 0, '')",
    # FOR SHARE makes a takeover wait for the transaction that has passed the check.
    f"""CREATE FUNCTION fence(mine bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        PERFORM FROM leader WHERE epoch = mine FOR SHARE;
        IF NOT FOUND THEN RAISE SQLSTATE '{DEPOSED}'; END IF;
    END $$""",
]

_COURTESY_SECONDS = 1.0
"""After an outage a standby lets the leader reconnect first, so that the leader's own runs go on."""

_standing_by: dict[str, tuple[Session, float]] = {}
"""Each with the time of its next try. Kept, so that a try costs a query and not a new server process."""


def take_over(address: Address) -> tuple[Session, int, bool]:
    """Become the leader. Returns the session, its epoch, and whether the store had to be made."""
    session, not_before = _standing_by.get(address.url) or (open_session(address), 0.0)
    if not _answers(session):
        session, not_before = open_session(address), monotonic() + _COURTESY_SECONDS
    _standing_by[address.url] = session, not_before
    with closing_on_failure(session):
        locked = monotonic() >= not_before and _lock(session)
    if not locked:
        raise NotLeader(f"Another supervisor leads the store {address.label}.")
    del _standing_by[address.url]
    with closing_on_failure(session):
        ((is_new,),) = session.run("SELECT to_regclass('leader') IS NULL")
        if is_new:
            layout = ["BEGIN", MAKE_INBOX, *schema.statements(TYPES), *_LEADER]
            session.held += [(sql, ()) for sql in layout]
            session.run("COMMIT")
        formats = session.run("SELECT format FROM leader")
        if len(formats) != 1:
            raise StoreError(f"The store {address.label} is damaged: its table `leader` must have one row.")
        schema.check_format(address.label, formats[0][0])
        ((epoch,),) = session.run("UPDATE leader SET epoch = epoch + 1 RETURNING epoch")
    return session, epoch, is_new


def resume(address: Address, epoch: int) -> Session:
    """Lead again after a lost connection, unless another has led in the meantime."""
    session = open_session(address)
    with closing_on_failure(session):
        locked = _lock(session)
        if session.run("SELECT epoch FROM leader") != [(epoch,)]:
            raise deposed(address.label)
        if not locked:
            raise StoreError(f"{address.label} has yet to notice that the last connection is gone.", True)
    return session


def _answers(session: Session) -> bool:
    if not session.is_open:
        return False
    try:
        session.run("SELECT", patience=SILENCE)
    except StoreError:
        session.close()
        return False
    return True


def _lock(session: Session) -> bool:
    ((locked,),) = session.run(_TRY_LOCK, patience=SILENCE)
    if not locked:
        session.run(_EVICT, patience=SILENCE)
    return bool(locked)
