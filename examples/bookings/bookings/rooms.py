"""Who has which room on which day. It knows nothing of jobs."""

import os
import sqlite3
from contextlib import closing
from datetime import date, datetime
from typing import Any, NamedTuple

_SCHEMA = """
CREATE TABLE IF NOT EXISTS bookings (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    room INTEGER NOT NULL,
    day TEXT NOT NULL,
    guest TEXT NOT NULL,
    held_until REAL,  -- NULL once it is confirmed
    reminded INTEGER NOT NULL DEFAULT 0,
    UNIQUE (room, day)
)
"""
_COLUMNS = "number, room, day, guest"


class Booking(NamedTuple):
    number: int
    room: int
    day: str
    guest: str


def create_tables() -> None:
    _query(_SCHEMA)


def hold(room: int, day: date, guest: str, until: datetime) -> Booking | None:
    """None if someone else has the room. Asking twice gives the same booking."""
    _query(
        "INSERT OR IGNORE INTO bookings (room, day, guest, held_until) VALUES (?, ?, ?, ?)",
        *(room, day.isoformat(), guest, until.timestamp()),
    )
    return next((booking for booking in on_day(day) if (booking.room, booking.guest) == (room, guest)), None)


def confirm(number: int) -> Booking | None:
    """None if the hold has been released."""
    found = _query(f"UPDATE bookings SET held_until = NULL WHERE number = ? RETURNING {_COLUMNS}", number)
    return found[0] if found else None


def on_day(day: date) -> list[Booking]:
    return _query(f"SELECT {_COLUMNS} FROM bookings WHERE day = ?", day.isoformat())


def release_holds(now: datetime) -> list[Booking]:
    return _query(f"DELETE FROM bookings WHERE held_until <= ? RETURNING {_COLUMNS}", now.timestamp())


def to_remind(day: date) -> list[Booking]:
    return _query(
        f"SELECT {_COLUMNS} FROM bookings"
        " WHERE day = ? AND held_until IS NULL AND NOT reminded ORDER BY room",
        day.isoformat(),
    )


def mark_reminded(number: int) -> None:
    _query("UPDATE bookings SET reminded = 1 WHERE number = ?", number)


def delete_before(day: date) -> list[Booking]:
    return _query(f"DELETE FROM bookings WHERE day < ? RETURNING {_COLUMNS}", day.isoformat())


def _query(statement: str, *values: Any) -> list[Booking]:
    path = os.environ.get("BOOKINGS_DB", "bookings.db")
    with closing(sqlite3.connect(path, timeout=30)) as database, database:
        return [Booking(*row) for row in database.execute(statement, values)]
