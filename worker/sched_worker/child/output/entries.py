"""A log record becomes a LogEntry, which any message and any store can hold."""

import json
import logging

from sched_protocol.limits import NAME_CHARACTERS, OUTPUT_BYTES
from sched_protocol.pool.messages import LogEntry
from sched_protocol.text import clip, storable

_RECORD_CHARACTERS = OUTPUT_BYTES
_OWN_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_PLAIN = logging.Formatter()


def formatted_entry(text: str, level: int, logger: str | None) -> LogEntry:
    """It has no fields, as the application's formatter has chosen what to show."""
    message = clip(text.removesuffix("\n"), _RECORD_CHARACTERS)
    return LogEntry(message, level, _name(logger), is_formatted=True)


def unformatted_entry(record: logging.LogRecord) -> LogEntry:
    message = clip(_PLAIN.format(record), _RECORD_CHARACTERS)
    return LogEntry(message, record.levelno, _name(record.name), _fields_of(record))


def _name(logger: str | None) -> str:
    return clip(str(logger), NAME_CHARACTERS)


def _fields_of(record: logging.LogRecord) -> str | None:
    if not (fields := {name: value for name, value in vars(record).items() if name not in _OWN_ATTRIBUTES}):
        return None
    try:
        text = json.dumps(fields, default=str, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError):  # JSON has no NaN, no circles, and only text for keys.
        text = json.dumps({str(name): str(value) for name, value in fields.items()}, ensure_ascii=False)
    return storable(text) if len(text) <= _RECORD_CHARACTERS else None
