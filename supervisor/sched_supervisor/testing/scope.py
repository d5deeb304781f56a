"""A scope says which jobs and hooks belong to a test, as a runner imports all test files together."""

import sys
from collections.abc import Callable, Collection, Iterator
from inspect import unwrap
from pathlib import Path
from typing import Any
from unittest import TestCase

from sched_jobs.define.registry import registry
from sched_jobs.isolation import stacks


class FixtureScope:
    """A scope says which jobs and hooks belong to one test. Make it before the test begins."""

    def __init__(
        self, file: Path | None = None, test_files: Collection[Path] = (), running: Collection[str] = ()
    ) -> None:
        """`running` names the functions that have begun, and whose jobs therefore count as the test's."""
        self._file = file
        self._test_files = test_files
        self._running = tuple(f"{name}.<locals>." for name in running)
        self._earlier = registry.snapshot()

    @classmethod
    def of_running_case(cls) -> "FixtureScope":
        """The scope of the unittest case that is running. Outside one, everything is in scope."""
        case, running = running_case()
        if case is None:
            return cls()
        files = {_file_of(each) for each in _subclasses(TestCase) if _has_tests(each)}
        bases = set(map(_file_of, type(case).__mro__))  # What a base class's file defines is shared.
        return cls(_file_of(type(case)), files - bases, running)

    def has(self, function: Callable[..., Any]) -> bool:
        """True unless it was written in another test file, or defined by an earlier test of this one."""
        code = getattr(unwrap(function), "__code__", None)
        if id(function) not in self._earlier or code is None or code.co_qualname.startswith(self._running):
            return True
        file = Path(code.co_filename)
        return "<locals>" not in code.co_qualname if file == self._file else file not in self._test_files


def running_case() -> tuple[TestCase | None, list[str]]:
    """The unittest case that any thread is running, with the names of the functions that it is inside."""
    # The caller may be a live server's thread, or the event loop of an async test.
    for frames in stacks():
        for frame in frames:
            if frame.f_code is TestCase.run.__code__:
                return frame.f_locals["self"], [each.f_code.co_qualname for each in frames]
    return None, []


def _subclasses(cls: type) -> Iterator[type]:
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        yield subclass
        yield from _subclasses(subclass)


def _has_tests(case: type) -> bool:
    return any(name.startswith("test") for name in vars(case))


def _file_of(cls: type) -> Path:
    return Path(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")
