"""This pytest plugin provides the `sched` fixture and its marker.

pytest loads it into every suite of the environment. So it keeps to what pytest 7.2 and pluggy 1.0 have, and
imports the engine only for a test that asks for the fixture.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .sched import Sched
    from .scope import FixtureScope

_TEST_FILES = pytest.StashKey[set[Path]]()
_SCOPE = pytest.StashKey["FixtureScope"]()
_SCHED = pytest.StashKey["Sched"]()


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_TEST_FILES] = set()
    config.addinivalue_line(
        "markers", "sched(start=None, only=None, raise_errors=True): set up the sched fixture for this test"
    )


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> None:
    parent.config.stash[_TEST_FILES].add(module_path)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if "sched" in getattr(item, "fixturenames", ()):
        item.stash[_SCOPE] = _scope_of(item)  # The test's other fixtures have defined no job yet.


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """It follows pytest's own hook, which runs the test, and so it is called only if the test has passed."""
    if _SCHED in item.stash:
        item.stash[_SCHED].check()


@pytest.fixture
def sched(request: pytest.FixtureRequest) -> Iterator["Sched"]:
    """The real engine on a virtual clock. It takes every enqueue() of the test."""
    from .sched import Sched

    stash = request.node.stash
    options = {}
    for marker in reversed(list(request.node.iter_markers("sched"))):
        if marker.args:
            raise TypeError("the sched marker takes keywords only: start, only and raise_errors")
        options.update(marker.kwargs)
    made = Sched(scope=stash.get(_SCOPE, None) or _scope_of(request.node), **options)
    with closing(made.__enter__()) as stash[_SCHED]:  # A test that has passed was checked already.
        yield made
    del stash[_SCHED]  # pytest keeps its items to the end of the session.


def _scope_of(item: pytest.Item) -> "FixtureScope":
    from .scope import FixtureScope

    return FixtureScope(item.path, item.config.stash[_TEST_FILES])
