"""Recovery kills the processes that a dead or deposed pool has left, and reads their journals."""

import os
import time
from collections.abc import Collection
from contextlib import closing, suppress
from typing import NamedTuple

from sched_protocol.pool.messages import AttemptsEnded, pid_of
from sched_worker.system.journal import SIZE, Journal
from sched_worker.system.process_tree import is_our_session, kill_marked, kill_trees

from .workers.files import WorkerFiles, marks_in

_DYING_SECONDS = 0.5


class Recovered(NamedTuple):
    endings: list[AttemptsEnded]
    files: list[WorkerFiles]
    """They are to be removed once the endings are committed."""


class _FoundWorker(NamedTuple):
    mark: str
    journal: Journal
    pid: int
    started_at: float


def recover(folder: str) -> Recovered:
    """End all that the last pool in this folder left."""
    marks = marks_in(folder)
    endings = _end(marks, _find_workers(folder, marks))
    return Recovered(endings, [WorkerFiles.of(folder, mark) for mark in marks])


def evict(folder: str, workers: Collection[str]) -> list[AttemptsEnded]:
    """End those of these workers that live in another pool's folder. Returns the ones seen to be dead."""
    try:
        found = [each for each in _find_workers(folder, marks_in(folder)) if each.journal.worker in workers]
    except OSError:  # the folder is out of sight, or its pool is tidying it
        return []
    endings = _end({each.mark for each in found}, found)
    deadline = time.monotonic() + _DYING_SECONDS
    return [ended for ended in endings if _dies(pid_of(ended.worker), deadline)]


def _find_workers(folder: str, marks: Collection[str]) -> list[_FoundWorker]:
    found = []
    for mark in marks:
        path = WorkerFiles.of(folder, mark).journal
        if os.path.exists(path) and (status := os.stat(path)).st_size == SIZE:
            journal = Journal(path)
            if pid := pid_of(journal.worker):
                found.append(_FoundWorker(mark, journal, pid, started_at=status.st_mtime))
    return found


def _end(marks: Collection[str], found: list[_FoundWorker]) -> list[AttemptsEnded]:
    """Kill the processes, and only then read what they had finished."""
    if marks:
        sessions = {each.pid for each in found if is_our_session(each.pid, each.mark, each.started_at)}
        kill_trees(sessions)
        kill_marked(marks, sessions)
    endings = []
    for each in found:
        with closing(each.journal) as journal:
            endings.append(AttemptsEnded(journal.worker, journal.read()))
    return endings


def _dies(pid: int, deadline: float) -> bool:
    import psutil

    with suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.002)
    return True
