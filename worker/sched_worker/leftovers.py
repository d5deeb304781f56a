"""What the last pool in this folder left behind, if it was killed."""

import os
from typing import NamedTuple

from sched_protocol.pools import Ended

from .journal import SIZE, Journal
from .process import JOURNAL_SUFFIX, files_of
from .sweep import is_our_session, sweep


class Leftovers(NamedTuple):
    endings: list[Ended]
    files: tuple[str, ...]
    """To be removed once the endings are committed."""


def clear_away(folder: str) -> Leftovers:
    """Kill the processes, and only then read what they had finished."""
    marks = {
        name.removesuffix(JOURNAL_SUFFIX) for name in os.listdir(folder) if name.endswith(JOURNAL_SUFFIX)
    }
    if not marks:
        return Leftovers([], ())
    journals, sessions = [], set()
    for mark in marks:
        path, _ = files_of(folder, mark)
        status = os.stat(path)
        if (
            status.st_size == SIZE
            and (pid := (journal := Journal(path)).worker.partition("@")[0]).isdecimal()
        ):
            journals.append(journal)
            if is_our_session(int(pid), mark, status.st_mtime):
                sessions.add(int(pid))
    sweep(marks, sessions)
    endings = [Ended(journal.worker, journal.read()) for journal in journals]
    for journal in journals:
        journal.close()
    return Leftovers(endings, tuple(path for mark in marks for path in files_of(folder, mark)))
