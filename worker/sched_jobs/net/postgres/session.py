"""A client's session connects when it is needed, and says what each failure means to the caller.

Each round trip is a whole transaction that leaves nothing in the session, so a pooler may stand between.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from sched_jobs.net.retry import NoReply
from sched_protocol.errors import Forbidden
from sched_protocol.inbox.postgres import FIND_STORE, PUT, SCHEMA

from .pipeline import Pipeline, Row, Statement
from .questions import TABLE
from .server import PEER_TIMEOUT, CannotConnect, Server, first_line

_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)
_PUT = PUT % ("$1", "$2")


class _NoStore(Exception):
    pass


class ClientSession:
    """Its calls block, and one thread at a time may make them. Give what they raise to `failure`."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._pipeline: Pipeline | None = None
        self._has_found_store = False
        self.store: str | None = None
        """This is the store's name, as it was last seen."""

    def connect(self) -> None:
        """This does nothing while the connection is good."""
        if self._pipeline and (not self._pipeline.is_open or self._pipeline.has_input):
            self.close()  # The server says goodbye, and little else, unasked.
        if self._pipeline is None:
            self._pipeline = Pipeline(self._server.connect(), prepares=False)
            self._has_found_store = False
        if not (self._has_found_store and self.store):
            ((self.store,),) = self.commit((FIND_STORE, ()))
            self._has_found_store = True
            if self.store is None:
                raise _NoStore

    def commit(self, *statements: Statement) -> list[Row]:
        """Returns the rows of the last statement."""
        assert self._pipeline
        whole = [("BEGIN ISOLATION LEVEL READ COMMITTED", ()), *statements, ("COMMIT", ())]
        return self._pipeline.rows(self._pipeline.execute(whole, PEER_TIMEOUT)[-2])

    def put(self, rows: list[tuple[bytes, bytes]]) -> None:
        """Commit these requests to the inbox, but for those whose ids are there already."""
        ((self.store,),) = self.commit((_DURABLE, ()), *((_PUT, row) for row in rows), (FIND_STORE, ()))

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Raise NoReply or Forbidden for whatever fails in the block."""
        try:
            yield
        except Exception as error:
            raise self.failure(error, sent=True) from None

    def failure(self, error: Exception, sent: bool) -> NoReply | Forbidden:
        """What to tell the caller. It also drops a connection that the error may have spoiled."""
        if isinstance(error, _NoStore):
            return NoReply("this database has never held a store (is it the supervisor's --store?)", sent)
        self.close()
        cause = first_line(error).rstrip(".")
        match error:
            case CannotConnect(is_refusal=True) if not sent:  # A refusal would deny that it may have landed.
                return Forbidden(f"Cannot connect to {self._server.label}: {error}")
            case psycopg.errors.InsufficientPrivilege():
                return Forbidden(
                    f"This role may not use the store {self._server.label}: {cause}. It needs USAGE on the"
                    f" schema {SCHEMA}, INSERT on {SCHEMA}.inbox, and SELECT, INSERT and DELETE on {TABLE}."
                )
            case psycopg.errors.UndefinedTable():
                return NoReply(f"no supervisor of this release has led this store ({cause})", sent=False)
            case _:
                return NoReply(cause, sent)

    def close(self) -> None:
        if pipeline := self._pipeline:
            self._pipeline = None
            pipeline.close()
