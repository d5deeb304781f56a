"""This pytest plugin provides the `sched` fixture and its marker, and tells the sandbox where tests begin.

pytest loads it into every suite of the environment. So it keeps to what pytest 7.2 and pluggy 1.0 have, and
imports the engine only for a test that asks for the fixture, or has both Django and `sched_jobs`.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .latecomers import announcements

if TYPE_CHECKING:
    from .pytest_item import SandboxedItem
    from .sched import Sched

_TEST_FILES = pytest.StashKey[set[Path]]()
_RUNNING = pytest.StashKey["SandboxedItem"]()


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_TEST_FILES] = set()
    config.addinivalue_line(
        "markers", "sched(start=None, only=None, raise_errors=True): set up the sched fixture for this test"
    )


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> None:
    parent.config.stash[_TEST_FILES].add(module_path)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if "sched" in getattr(item, "fixturenames", ()) or {"django.conf", "sched_jobs"} <= sys.modules.keys():
        _sandboxed(item)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> None:
    """Fixtures of wider scopes come first, and what they enqueue belongs to no one test."""
    if request.scope != "function":
        return
    if _RUNNING in request.config.stash:
        request.config.stash[_RUNNING].begin()
    elif "django.conf" in sys.modules:
        announcements[:] = [lambda: _sandboxed(request.node).begin()]


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """It follows pytest's own hook, which runs the test, and so it is called only if the test has passed."""
    if _RUNNING in item.config.stash:
        item.config.stash[_RUNNING].check()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Iterator[None]:
    announcements.clear()
    with ExitStack() as after_fixtures:
        if running := item.config.stash.get(_RUNNING, None):
            del item.config.stash[_RUNNING]
            running.is_ending = True
            after_fixtures.callback(running.close)
        yield


@pytest.fixture
def sched(request: pytest.FixtureRequest) -> Iterator["Sched"]:
    """The real engine on a virtual clock. It takes every enqueue() of the test and of its fixtures."""
    with _sandboxed(request.node).fixture() as made:
        yield made


def _sandboxed(item: pytest.Item) -> "SandboxedItem":
    from .pytest_item import SandboxedItem

    stash = item.config.stash
    if _RUNNING not in stash:
        announcements.clear()
        stash[_RUNNING] = SandboxedItem(item, stash[_TEST_FILES])
    return stash[_RUNNING]
