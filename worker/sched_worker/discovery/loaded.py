"""For `--watch`, a worker finds out which of the project's files it has imported."""

import os
import sys
from collections.abc import Iterator
from inspect import getattr_static
from traceback import walk_tb

_INSTALLED = ("site-packages", "dist-packages")
_OURS = ("sched_jobs", "sched_protocol", "sched_supervisor", "sched_worker")


class LoadedSources:
    def __init__(self) -> None:
        self._known: set[str] = set()
        self._modules = 0

    def new(self, error: BaseException | None = None) -> list[str]:
        """Those since the last call. A module that failed to import shows only in the `error`."""
        if len(sys.modules) == self._modules:
            return []
        self._modules = len(sys.modules)
        paths = {*_files_of_modules(), *_files_of(error)} - self._known
        self._known |= paths
        return [os.path.abspath(path) for path in paths if _is_of_project(path)]


def _files_of_modules() -> Iterator[str]:
    for module in sys.modules.copy().values():
        # A lazy module would load at any ordinary look.
        if isinstance(path := getattr_static(module, "__file__", None), str):
            yield path


def _files_of(error: BaseException | None) -> Iterator[str]:
    while error:
        yield from (frame.f_code.co_filename for frame, _ in walk_tb(error.__traceback__))
        if isinstance(error, SyntaxError) and error.filename:
            yield error.filename
        error = error.__context__


def _is_of_project(path: str) -> bool:
    is_standard = path.startswith(os.path.dirname(os.__file__) + os.sep)
    return path.endswith(".py") and not is_standard and {*_INSTALLED, *_OURS}.isdisjoint(path.split(os.sep))
