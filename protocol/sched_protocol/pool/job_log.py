"""What a job prints and logs goes into the log of its supervisor or its pool, each record at its level."""

import logging
from collections.abc import Iterable

from .messages import LogEntry

log = logging.getLogger("sched")


def log_entries(entries: Iterable[LogEntry], speaker: str, **origin: object) -> None:
    """`speaker` names the run or the worker that they come from."""
    for entry in entries:
        # A library's own levels lie between the standard ones, which are all that the log has names for.
        level = min(max(entry.level // 10 * 10, logging.DEBUG), logging.CRITICAL)
        log.log(level, "%s", entry.message, extra={"speaker": speaker, "entry": entry, **origin})
