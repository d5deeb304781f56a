"""A scope says which jobs and hooks belong to a test, as pytest imports all test files into one process."""

from collections.abc import Callable, Collection
from inspect import unwrap
from pathlib import Path
from typing import Any

from sched_jobs.define.registry import registry


class FixtureScope:
    """A scope says which jobs and hooks belong to one test. Make it before the test begins."""

    def __init__(self, file: Path | None = None, test_files: Collection[Path] = ()) -> None:
        self._file = file
        self._test_files = test_files
        self._earlier = registry.snapshot()

    def has(self, function: Callable[..., Any]) -> bool:
        """True unless it was written in another test file, or defined by an earlier test of this one."""
        code = getattr(unwrap(function), "__code__", None)
        if id(function) not in self._earlier or code is None:
            return True
        file = Path(code.co_filename)
        return "<locals>" not in code.co_qualname if file == self._file else file not in self._test_files
