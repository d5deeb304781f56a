"""One pytest test is followed here, from before its first fixture to after its last."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytest

from sched_jobs.isolation import django_is_testing, isolated

from .sandbox import sandbox
from .sched import ImplicitSched, Sched
from .scope import FixtureScope


class SandboxedItem:
    def __init__(self, item: pytest.Item, test_files: Collection[Path]) -> None:
        self._item = item
        self._scope = FixtureScope(item.path, test_files)  # The test's fixtures have defined no job yet.
        self.is_ending = False
        self._has_begun = False
        self._has_fixture = False
        self._cleanup = ExitStack()
        if "sched" in getattr(item, "fixturenames", ()):
            self._expect_fixture()
        elif django_is_testing():
            self._cleanup.enter_context(isolated())

    def begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            sandbox.begin(self._make)

    def check(self) -> None:
        __tracebackhide__ = True
        sandbox.check()

    def close(self) -> None:
        with self._cleanup:
            sandbox.end()

    @contextmanager
    def fixture(self) -> Iterator[Sched]:
        if not self._has_fixture:  # The test has called getfixturevalue().
            self._expect_fixture()
            self._has_begun = False
        self.begin()
        with sandbox.sched().taking_over() as sched:
            try:
                yield sched
            finally:
                sandbox.end()

    def _expect_fixture(self) -> None:
        self._has_fixture = True
        self._cleanup.enter_context(isolated())

    def _make(self) -> Sched:
        if not self._has_fixture:
            if not self.is_ending:
                self._item.addfinalizer(sandbox.end)  # Its shutdown hooks may need the fixtures so far.
            return ImplicitSched(self._scope)
        options: dict[str, Any] = {}
        for marker in reversed(list(self._item.iter_markers("sched"))):
            if marker.args:
                raise TypeError("the sched marker takes keywords only: start, only and raise_errors")
            options.update(marker.kwargs)
        return Sched(scope=self._scope, **options)
