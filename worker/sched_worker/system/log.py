"""A supervisor or a remote pool logs through a thread, so a reader that stalls never stalls the process."""

import logging
import os
import threading
from contextlib import suppress
from datetime import datetime
from queue import SimpleQueue

import msgspec

from sched_protocol.limits import MIB
from sched_protocol.pool.messages import LogEntry
from sched_protocol.text import printable, storable

_UNWRITTEN_BYTES = 16 * MIB
_FLUSH_SECONDS = 2.0
_FIELDS = ("speaker", "run", "job", "event")
"""A record may carry these in `extra`. `speaker` names the process or run whose output the message is.

A record of a job's has its LogEntry as `entry`.
"""


def start_log(form: str, level: str) -> logging.Logger:
    handler = _BackgroundHandler()
    handler.setFormatter(_JsonFormatter() if form == "json" else _TextFormatter())
    log = logging.getLogger("sched")
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(level.upper())
    return log


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        head = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname:<7} "
        # Later lines are marked or indented, so that no text can pass for a record of its own.
        following = f"{head}{record.speaker} | " if hasattr(record, "speaker") else " " * len(head)
        text = printable(self._message(record).replace("\r\n", "\n")).replace("\n", f"\n{following}")
        return (following if hasattr(record, "speaker") else head) + text

    def _message(self, record: logging.LogRecord) -> str:
        entry: LogEntry | None = getattr(record, "entry", None)
        if entry is None or entry.logger is None:
            return super().format(record)
        text = f"{entry.logger}: {entry}" if entry.is_formatted else str(entry)
        return f"[{job}] {text}" if (job := getattr(record, "job", None)) else text


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": storable(super().format(record)),
            **{name: value for name in _FIELDS if (value := getattr(record, name, None)) is not None},
        }
        if (entry := getattr(record, "entry", None)) and entry.logger:
            fields["logger"] = entry.logger
            if entry.fields:  # They stand apart, so that none can pass for one of ours.
                fields["fields"] = msgspec.Raw(entry.fields)
        return msgspec.json.encode(fields).decode()


class _BackgroundHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()
        self._queued = self._written = self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="sched-log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._queued - self._written > _UNWRITTEN_BYTES:
            self._dropped += 1
            return
        if dropped := self._dropped:
            self._dropped = 0
            logging.getLogger(record.name).warning("Dropped %d records: the log was not being read.", dropped)
        line = f"{self.format(record)}\n".encode(errors="backslashreplace")
        self._queued += len(line)
        self._lines.put(line)

    def close(self) -> None:
        self._lines.put(None)
        self._writer.join(_FLUSH_SECONDS)
        super().close()

    def _write(self) -> None:
        while line := self._lines.get():
            rest = memoryview(line)
            with suppress(OSError):
                while rest:
                    rest = rest[os.write(2, rest) :]
            self._written += len(line)
