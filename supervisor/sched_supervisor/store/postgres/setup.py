"""Opens a session with the settings that a supervisor relies on."""

from collections.abc import Iterator
from contextlib import contextmanager

from sched_jobs.client.transactional import SCHEMA

from .address import SILENCE, Address
from .session import Session

_SETTINGS = {
    "search_path": SCHEMA,
    "idle_session_timeout": f"{SILENCE}s",
    "idle_in_transaction_session_timeout": f"{SILENCE}s",
    "tcp_user_timeout": f"{SILENCE}s",
    "tcp_keepalives_idle": SILENCE // 2,
    "tcp_keepalives_interval": 1,
    "tcp_keepalives_count": SILENCE // 2,
    "statement_timeout": 0,
    "default_transaction_isolation": "read committed",
    # A queue's size changes faster than its statistics, so leave the planner nothing but the indexes.
    "plan_cache_mode": "force_generic_plan",
    **dict.fromkeys(("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit"), "off"),
    **dict.fromkeys(("enable_hashjoin", "enable_mergejoin"), "off"),
}
_WHERE_SUPPORTED = {
    "client_connection_check_interval": "1s",  # refused on Windows, and by version 14 anywhere but on Linux
    "transaction_timeout": 0,  # unknown before version 17
}
_TRY = """DO $$ BEGIN PERFORM set_config('{}', '{}', false);
    EXCEPTION WHEN invalid_parameter_value OR undefined_object THEN NULL; END $$"""
_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)


def open_session(address: Address) -> Session:
    session = Session(address)
    with closing_on_failure(session):
        session.held += [("SELECT set_config($1, $2, false)", (n, str(v))) for n, v in _SETTINGS.items()]
        session.held += [(_TRY.format(*setting), ()) for setting in _WHERE_SUPPORTED.items()]
        session.run(_DURABLE)
    return session


@contextmanager
def closing_on_failure(session: Session) -> Iterator[None]:
    try:
        yield
    except BaseException:
        session.close()
        raise
