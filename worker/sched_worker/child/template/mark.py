"""A forked worker takes a mark of its own, as if it had been started with it."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

from sched_worker.messages import MARK
from sched_worker.system.patching import when_imported, wrap


class Mark:
    def __init__(self) -> None:
        """Make it before the user's code is imported, as that may move the environment."""
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        self._of_template = self._current = os.environ[MARK]
        self._at_exec = (ctypes.c_char * len(os.fsencode(self._current))).from_address(getenv(MARK.encode()))
        """Other processes read the environment here, where exec has put it. Forks inherit these bytes."""

    def follow_copies(self) -> None:
        """A module may have copied `os.environ` for its subprocesses, with the template's mark in it."""
        when_imported("subprocess", lambda module: wrap(module.Popen, "__init__", self._start_process))

    def change_to(self, mark: str) -> None:
        """All marks of a pool are equally long."""
        self._at_exec.raw = os.fsencode(mark)
        self._current = os.environ[MARK] = mark

    def _start_process(self, original: Callable[..., None], /, *args: Any, **options: Any) -> None:
        if (environment := options.get("env")) and environment.get(MARK) == self._of_template:
            options["env"] = {**environment, MARK: self._current}
        original(*args, **options)
