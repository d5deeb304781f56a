"""The `[tool.sched]` table of the `pyproject.toml` in the working directory."""

import os
from collections.abc import Mapping
from typing import Any

import click

from sched_protocol.text import one_line, quoted

FILE = "pyproject.toml"
TABLE = f"[tool.sched] of {FILE}"

LISTS = frozenset({"modules", "crontab", "queues", "pool", "notify"})
KEYS = LISTS | {
    *("setup", "workers", "threads", "async-limit", "max-runs", "max-memory", "grace"),
    *("state", "store", "paused", "keep-runs", "keep-for", "socket-group", "listen", "web"),
    *("log-format", "log-level", "lease", "connect", "address"),
}
"""The keys of all three commands, which share the table. Each command takes the ones that it knows."""


class BadSettings(click.ClickException):
    exit_code = 2


def project_settings() -> dict[str, str | list[str]]:
    """The table by key, each value as it would be typed after its flag."""
    settings: dict[str, str | list[str]] = {}
    for written, value in _table().items():
        key = written.lower().replace("_", "-")
        if key not in KEYS:
            raise BadSettings(f"Unknown key {quoted(written)} in {TABLE}. {_suggestion(key)}")
        if key in settings:
            raise BadSettings(f"The key {quoted(key)} stands twice in {TABLE}.")
        settings[key] = _texts(key, value) if key in LISTS else _text(key, value)
    return settings


def _table() -> Mapping[str, Any]:
    if not os.path.exists(FILE):
        return {}
    import tomllib

    try:
        with open(FILE, encoding="utf-8-sig") as file:
            table = tomllib.loads(file.read())
    except UnicodeDecodeError:
        raise BadSettings(f"Cannot read {FILE}: it is not UTF-8. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise BadSettings(f"Cannot read {FILE}: {one_line(str(error))}") from None
    for name in "tool", "sched":
        found = [value for key, value in table.items() if key.lower() == name] or [{}]
        if len(found) > 1 or not isinstance(found[0], dict):
            raise BadSettings(f"{TABLE} must be one table.")
        table = found[0]
    return table


def _texts(key: str, value: object) -> list[str]:
    if key == "pool" and isinstance(value, dict):
        return [f"{queue}={_text(key, count)}" for queue, count in value.items()]
    return [_text(key, item) for item in (value if isinstance(value, list) else [value])]


def _text(key: str, value: object) -> str:
    """As text, so that the flag's own parser judges it: `int()` would take 2.5 and true for counts."""
    if not isinstance(value, str | int | float):
        wanted = "a list of strings" if key in LISTS else "one string, number or boolean"
        raise BadSettings(f"{quoted(key)} in {TABLE} must be {wanted}.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _suggestion(key: str) -> str:
    from difflib import get_close_matches

    close = get_close_matches(key, KEYS, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The keys are: {', '.join(sorted(KEYS))}."
