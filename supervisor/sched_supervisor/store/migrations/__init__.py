"""Migrations bring a store of an earlier format up to the current one.

Each module holds the statements that lead to its format from the one before. Once that format is released,
they never change, so they take nothing from the current schema. A database runs all of them in one
transaction, so a kill leaves the store as it was.
"""

from collections.abc import Mapping

from sched_supervisor.store.schema import FORMAT

from . import format_2

_STEPS = {2: format_2.statements}


def statements(found: int, types: Mapping[str, str], is_postgres: bool) -> list[str]:
    """The SQL that leads from the format found to the current one. `types` are the database's own."""
    steps = (_STEPS[number] for number in range(found + 1, FORMAT + 1))
    return [sql.format_map(types) for step in steps for sql in step(is_postgres)]
