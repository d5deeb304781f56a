"""A worker's files outlive it. They are named by its mark, so that a later pool can find what it left."""

import os
from contextlib import suppress
from typing import NamedTuple

from sched_protocol.limits import MIB, TRACEBACK_CHARACTERS
from sched_protocol.text import clip

_SUFFIXES = ".journal", ".last"


class WorkerFiles(NamedTuple):
    journal: str
    """A template has none."""
    crash_log: str

    @classmethod
    def of(cls, folder: str, mark: str) -> "WorkerFiles":
        return cls(*(os.path.join(folder, mark + suffix) for suffix in _SUFFIXES))

    def read_crash_log(self) -> str:
        try:
            with open(self.crash_log, errors="replace") as file:
                return clip(file.read(MIB).strip(), TRACEBACK_CHARACTERS)
        except OSError:
            return ""

    def remove(self) -> None:
        for path in self:
            with suppress(OSError):
                os.remove(path)


def marks_in(folder: str) -> set[str]:
    return {mark for mark, suffix in map(os.path.splitext, os.listdir(folder)) if suffix in _SUFFIXES}
