"""What the tables need of a database. All that differs between SQLite and PostgreSQL is behind this."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from sched_protocol.requests import Enqueue

from ..core.ledger import StoreError

Row = tuple[Any, ...]
Fields = Mapping[str, Any]
"""Columns with one value for all rows."""
Columns = Mapping[str, Sequence[Any]]
"""Columns with a value for each row."""


class NotLeader(StoreError):
    """Another supervisor leads this store."""


class Database(Protocol):
    """Statements take `?` for a value and `IN ?` for a collection.

    The first write begins a transaction. A write may be held back, and then fails at a later call.
    """

    label: str
    is_new: bool
    shared: bool

    def read(self, sql: str, *values: Any) -> list[Row]: ...
    def write(self, sql: str, *values: Any) -> None: ...
    def insert(self, table: str, same: Fields, each: Columns) -> None: ...
    def update(self, table: str, keys: Columns, same: Fields, each: Columns) -> None:
        """Change the rows that have these keys."""

    def commit(self) -> None: ...
    def rollback(self) -> None:
        """Never fails."""

    def recover(self) -> None:
        """Get ready to go on after a failure."""

    def close(self) -> None: ...
    def keep_alive(self) -> None: ...
    def tidy(self) -> None: ...
    def shortage(self, incoming: int) -> str | None: ...

    def check_key(self, *names: str) -> None:
        """Raise InvalidRequest if these are too long to be indexed together."""

    @property
    def inbox_fd(self) -> int | None: ...
    def take_inbox(self) -> list[tuple[bytes, Enqueue]]: ...


def fold(same: Fields, each: Columns) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
    """Treat columns whose values are all equal as single values, which cost nothing for each row."""
    constant, varying = dict(same), {}
    for name, values in each.items():
        first = values[0]
        if first == values[-1] and values.count(first) == len(values):
            constant[name] = first
        else:
            varying[name] = values
    return constant, varying


def change(database: Database, table: str, keys: Columns, same: Fields, each: Columns) -> None:
    """Like `Database.update`, but with a plainer statement if all the rows get the same values."""
    same, each = fold(same, each)
    (key, values), first = next(iter(keys.items())), [column[0] for column in keys.values()]
    if len(values) == 1:
        condition, bounds = " AND ".join(f"{name} = ?" for name in keys), first
    elif each or len(keys) > 1:
        database.update(table, keys, same, each)
        return
    elif values == list(range(values[0], values[0] + len(values))):
        condition, bounds = f"{key} BETWEEN ? AND ?", [values[0], values[-1]]
    else:
        condition, bounds = f"{key} IN ?", [values]
    changes = ", ".join(f"{name} = ?" for name in same)
    database.write(f"UPDATE {table} SET {changes} WHERE {condition}", *same.values(), *bounds)


def put(database: Database, table: str, key: Fields, fields: Fields) -> None:
    """Add a row, or replace these fields of the one that has this key."""
    names = [*key, *fields]
    replaced = ", ".join(f"{name} = excluded.{name}" for name in fields)
    database.write(
        f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        f" ON CONFLICT ({', '.join(key)}) DO {f'UPDATE SET {replaced}' if fields else 'NOTHING'}",
        *key.values(),
        *fields.values(),
    )


def replace(
    database: Database, table: str, keys: Collection[str], names: Sequence[str], rows: Collection[Row]
) -> None:
    """Put these rows in the place of all that have one of the keys in the first column named."""
    database.write(f"DELETE FROM {table} WHERE {names[0]} IN ?", keys)
    if rows:
        database.insert(table, {}, dict(zip(names, zip(*rows, strict=True), strict=True)))
