"""What a pool that was killed or deposed has left in its folder, and among the processes."""

import os
import time
from collections.abc import Collection
from contextlib import closing, suppress
from typing import NamedTuple

from sched_protocol.pool.messages import AttemptsEnded
from sched_worker.system.journal import SIZE, Journal
from sched_worker.system.process_tree import is_our_session, kill_marked, kill_trees

from .workers.process import JOURNAL_SUFFIX, files_of

_DYING_SECONDS = 0.5


class Recovered(NamedTuple):
    endings: list[AttemptsEnded]
    files: tuple[str, ...]
    """To be removed once the endings are committed."""


class _FoundWorker(NamedTuple):
    """Of one worker."""

    mark: str
    journal: Journal
    pid: int
    started_at: float


def recover(folder: str) -> Recovered:
    """For the next pool in the same folder."""
    marks = _marks_in(folder)
    endings = _end(marks, _traces(folder, marks))
    return Recovered(endings, tuple(path for mark in marks for path in files_of(folder, mark)))


def evict(folder: str, workers: Collection[str]) -> list[AttemptsEnded]:
    """End those of these workers that live in another pool's folder. Returns the ones seen to be dead."""
    try:
        traces = [trace for trace in _traces(folder, _marks_in(folder)) if trace.journal.worker in workers]
    except OSError:  # the folder is out of sight, or its pool is tidying it
        return []
    endings = _end({trace.mark for trace in traces}, traces)
    deadline = time.monotonic() + _DYING_SECONDS
    return [ended for ended, trace in zip(endings, traces, strict=True) if _dies(trace.pid, deadline)]


def _marks_in(folder: str) -> set[str]:
    return {name.removesuffix(JOURNAL_SUFFIX) for name in os.listdir(folder) if name.endswith(JOURNAL_SUFFIX)}


def _traces(folder: str, marks: Collection[str]) -> list[_FoundWorker]:
    traces = []
    for mark in marks:
        path, _ = files_of(folder, mark)
        if (status := os.stat(path)).st_size == SIZE:
            journal = Journal(path)
            if (pid := journal.worker.partition("@")[0]).isdecimal():
                traces.append(_FoundWorker(mark, journal, int(pid), status.st_mtime))
    return traces


def _end(marks: Collection[str], traces: list[_FoundWorker]) -> list[AttemptsEnded]:
    """Kill the processes, and only then read what they had finished."""
    if marks:
        sessions = {trace.pid for trace in traces if is_our_session(trace.pid, trace.mark, trace.started_at)}
        kill_trees(sessions)
        kill_marked(marks, sessions)
    endings = []
    for trace in traces:
        with closing(trace.journal) as journal:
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
