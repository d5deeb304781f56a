"""Puts the tables' statements, and their rows, into SQLite's dialect."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec

_STATEMENT_ROWS = 256


def bind(sql: str, values: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    sql, collections = _translate(sql)
    if collections:
        values = list(values)
        for place in collections:
            values[place] = msgspec.json.encode(list(values[place])).decode()
    return sql, values


@lru_cache(maxsize=512)
def _translate(sql: str) -> tuple[str, list[int]]:
    collections = [place for place, before in enumerate(sql.split("?")[:-1]) if before.endswith(" IN ")]
    return sql.replace(" IN ?", " IN (SELECT value FROM json_each(?))"), collections


def pieces(columns: Sequence[Sequence[Any]]) -> list[tuple[int, list[Any]]]:
    """The number of rows and the values for each statement. Powers of two keep the statements few."""
    left = len(columns[0])
    values, width, start = list(chain.from_iterable(zip(*columns, strict=True))), len(columns), 0
    pieces = []
    while left:
        rows = min(_STATEMENT_ROWS, 1 << (left.bit_length() - 1))
        pieces.append((rows, values[start : start + rows * width]))
        start, left = start + rows * width, left - rows
    return pieces


@lru_cache(maxsize=256)
def insertion(table: str, same: tuple[str, ...], each: tuple[str, ...], rows: int) -> str:
    # OR FAIL spares SQLite a journal for the statement: any failure voids the whole transaction anyway.
    head = f"INSERT OR FAIL INTO {table} ({', '.join(same + each)})"
    return f"{head} SELECT {'?, ' * len(same)}* FROM ({_values(len(each), rows)})"


@lru_cache(maxsize=256)
def alteration(
    table: str, keys: tuple[str, ...], same: tuple[str, ...], each: tuple[str, ...], rows: int
) -> str:
    column = {name: f"column{place}" for place, name in enumerate(keys + each, 1)}
    changes = [f"{name} = ?" for name in same] + [f"{name} = {column[name]}" for name in each]
    matches = " AND ".join(f"{name} = {column[name]}" for name in keys)
    given = _values(len(column), rows)
    return f"UPDATE OR FAIL {table} SET {', '.join(changes)} FROM ({given}) WHERE {matches}"


def _values(width: int, rows: int) -> str:
    return "VALUES " + ", ".join([f"({', '.join('?' * width)})"] * rows)
