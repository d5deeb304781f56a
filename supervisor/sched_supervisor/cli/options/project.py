"""The `[tool.sched]` table of the `pyproject.toml` in the working directory."""

import click

from sched_protocol.project import TABLE, read_table
from sched_protocol.text import quoted

LISTS = frozenset({"modules", "crontab", "queues", "pool", "notify"})
KEYS = LISTS | {
    *("setup", "workers", "threads", "async-limit", "max-runs", "max-memory", "grace"),
    *("state", "store", "paused", "keep-runs", "keep-for", "keep-bytes", "socket-group", "listen", "web"),
    *("log-format", "log-level", "lease", "connect", "address"),
}
"""The keys of all three commands, which share the table. Each command takes the ones that it knows."""


class BadSettings(click.ClickException):
    exit_code = 2


def project_settings() -> dict[str, str | list[str]]:
    """The table by key, each value as it would be typed after its flag."""
    try:
        table = read_table()
    except ValueError as error:
        raise BadSettings(str(error)) from None
    settings: dict[str, str | list[str]] = {}
    for written, value in table.items():
        key = written.lower().replace("_", "-")
        if key not in KEYS:
            raise BadSettings(f"Unknown key {quoted(written)} in {TABLE}. {_suggestion(key)}")
        if key in settings:
            raise BadSettings(f"The key {quoted(key)} stands twice in {TABLE}.")
        settings[key] = _texts(key, value) if key in LISTS else _text(key, value)
    return settings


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
