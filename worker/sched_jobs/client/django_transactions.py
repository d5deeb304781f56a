"""Inside a transaction of Django's, an enqueue is held back until the data that it refers to is committed."""

import sys
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from django.db.backends.base.base import BaseDatabaseWrapper

Action: TypeAlias = Callable[[], object]

_FAILED_TRANSACTION = 3
"""This is libpq's PQTRANS_INERROR."""
_NO_SAVEPOINT = "sched_no_savepoint"


def in_transaction(only: "BaseDatabaseWrapper | None" = None) -> bool:
    """Whether this thread has a transaction open, on any connection or on `only`.

    It costs one look-up in a process without Django.
    """
    return "django.db" in sys.modules and bool(_in_transaction(only))


def after_commit(action: Action, only: "BaseDatabaseWrapper | None" = None) -> None:
    """Act once every transaction that `in_transaction` sees is committed, and never if one is rolled back."""
    connections = _in_transaction(only)
    waiting = set(map(id, connections))

    def committed(key: int) -> None:
        if key in waiting:  # Both Django and the queue may call this.
            waiting.remove(key)
            if not waiting:
                action()

    for connection in connections:
        _CommitQueue.of(connection).add(partial(committed, id(connection)))
    if not connections:
        action()


def thread_connections() -> "list[BaseDatabaseWrapper]":
    from django.conf import settings
    from django.db import connections

    return [*connections.all(initialized_only=True)] if settings.configured else []


def _in_transaction(only: "BaseDatabaseWrapper | None") -> "list[BaseDatabaseWrapper]":
    from django.db import DEFAULT_DB_ALIAS, connections
    from django.utils.connection import ConnectionProxy

    if only is not None:
        connection = connections[only.alias] if isinstance(only, ConnectionProxy) else only
        return [connection] if _own_blocks(connection) or _is_manual(connection) else []
    return [
        each
        for each in thread_connections()
        if _own_blocks(each)
        # A second database whose settings turn autocommit off may be only read, and so never committed.
        or (_is_manual(each) and (each.settings_dict["AUTOCOMMIT"] or each.alias == DEFAULT_DB_ALIAS))
    ]


def _own_blocks(connection: "BaseDatabaseWrapper") -> int:
    """How many `atomic()` blocks are open, but for those that `TestCase` puts around a test."""
    blocks: list[Any] = connection.atomic_blocks if connection.in_atomic_block else []
    return len([*takewhile(lambda block: not block._from_testcase, reversed(blocks))])


def _is_manual(connection: "BaseDatabaseWrapper") -> bool:
    if connection.in_atomic_block:
        return not connection.commit_on_exit and _own_blocks(connection) == len(connection.atomic_blocks)
    return connection.connection is not None and not connection.autocommit


class _CommitQueue:
    """The queue holds the actions that await one connection's commit, and wraps its methods to follow it.

    `on_commit` alone would not do. It refuses manual transactions, misses `savepoint_rollback()`, never fires
    in a `TestCase`, and forgets the remaining callbacks when one raises.
    """

    def __init__(self, connection: "BaseDatabaseWrapper") -> None:
        self._connection = connection
        self._entries: list[Action | str] = []
        """These are the actions, and the ids of the savepoints that were made among them, in order."""
        self._committed: list[Action] = []
        self._manual = False
        ends = "commit", "rollback", "close", "set_autocommit"
        for name in *ends, "savepoint", "savepoint_commit", "savepoint_rollback":
            setattr(connection, name, partial(getattr(self, f"_{name}"), getattr(connection, name)))

    @classmethod
    def of(cls, connection: "BaseDatabaseWrapper") -> "_CommitQueue":
        if (queue := vars(connection).get("_sched_queue")) is None:
            queue = vars(connection)["_sched_queue"] = cls(connection)
        return queue

    def add(self, action: Action) -> None:
        connection = self._connection
        if connection.closed_in_transaction:
            return
        self._entries.append(action)
        self._manual = _is_manual(connection)
        if self._manual:
            return
        connection.on_commit(action)  # So it keeps its place among the application's callbacks.
        depth = _own_blocks(connection)
        if depth < len(connection.atomic_blocks) and connection.savepoint_ids[-depth] is None:
            # In a TestCase this block stands for the transaction. Without an id, it would end unseen.
            connection.savepoint_ids[-depth] = _NO_SAVEPOINT

    def _take(self) -> list[Action]:
        entries, self._entries = self._entries, []
        return [entry for entry in entries if callable(entry)]

    def _commit(self, commit: Action) -> None:
        driver = self._connection.connection
        if getattr(getattr(driver, "info", None), "transaction_status", None) == _FAILED_TRANSACTION:
            self._drop()  # PostgreSQL answers this commit with a rollback, and no error.
        try:
            commit()
        except Exception:
            # SQLite keeps the transaction for another try, and Django refuses the call inside atomic().
            if not (getattr(driver, "in_transaction", False) or self._connection.in_atomic_block):
                self._drop()
            raise
        if self._manual:
            _call_all(self._take())
        else:
            self._committed = self._take()  # Django's callbacks come first, as it turns autocommit on.

    def _set_autocommit(self, set_autocommit: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        committed, self._committed = self._committed, []
        try:
            set_autocommit(*args, **kwargs)
        finally:
            _call_all(committed)
        if self._manual and self._connection.autocommit:  # A driver that allows this has committed.
            _call_all(self._take())

    def _rollback(self, rollback: Action) -> None:
        self._connection.validate_no_atomic_block()
        self._drop()
        rollback()

    def _close(self, close: Action) -> None:
        connection = self._connection
        try:
            close()
        finally:
            if connection.connection is None or connection.closed_in_transaction:  # One in memory stays open.
                if self._entries and self._manual:
                    message = "The database %r was closed without commit(), so its enqueues are dropped."
                    import logging

                    logging.getLogger("sched").warning(message, connection.alias)
                self._drop()

    def _savepoint(self, savepoint: Callable[[], str | None]) -> str | None:
        sid = savepoint()
        if sid and self._entries:
            self._entries.append(sid)
        return sid

    def _savepoint_commit(self, release: Callable[[str], None], sid: str) -> None:
        if sid != _NO_SAVEPOINT:
            release(sid)
        if not self._manual and not _own_blocks(self._connection):  # Only a TestCase's blocks are left.
            _call_all(self._take())

    def _savepoint_rollback(self, roll_back: Callable[[str], None], sid: str) -> None:
        if sid == _NO_SAVEPOINT:
            self._connection.needs_rollback = True  # Django does this for a block with no savepoint.
        else:
            roll_back(sid)
        if sid:  # Outside atomic(), Django makes no savepoints on SQLite.
            self._drop(since=sid)

    def _drop(self, since: str | None = None) -> None:
        """A savepoint that is not among the entries is older than all of them."""
        dropped = set()
        while self._entries and (since is None or self._entries[-1] != since):
            dropped.add(id(self._entries.pop()))
        if dropped:
            callbacks = self._connection.run_on_commit
            callbacks[:] = [entry for entry in callbacks if id(entry[1]) not in dropped]


def _call_all(actions: list[Action]) -> None:
    """One that raises does not keep the later ones from being called."""
    errors = []
    for action in actions:
        try:
            action()
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
