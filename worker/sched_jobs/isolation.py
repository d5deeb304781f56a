"""Isolation says whether the caller is part of a test, whose requests must not reach a real supervisor.

Production that was taken for a test would lose its runs. So no import and no call of a test helper is enough:
a test runner must be at work.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from weakref import WeakSet

from sched_protocol.environment import UNDER_TEST, variables

_DJANGO_PROGRAMS = ("/manage.py", "/django-admin", "/django/__main__.py")
_PYTEST_PROGRAMS = ("/pytest", "/py.test", "/pytest/__main__.py")
"""A program's name also covers what happens after the runner has returned, such as `atexit` handlers."""
_RUNNERS = ("django.test.runner:", "unittest.suite:", "_pytest.config:", "_pytest.main:")
_DJANGO_COMMAND = "django.core.management:ManagementUtility.execute"

_blocks: list[None] = []
_test_threads = WeakSet[threading.Thread]()


def named_address() -> str:
    return os.environ.get("SCHED_ADDRESS") or os.environ.get("SCHED_STATE") or ""


def is_isolated() -> bool:
    if _blocks or (_test_threads and threading.current_thread() in _test_threads) or django_is_testing():
        return True
    if _started_by_test:
        _warn_of_inheritance()
    return _started_by_test


@contextmanager
def isolated() -> Iterator[None]:
    """Isolate this process during the block, and for good the threads and processes that it starts."""
    earlier = set(threading.enumerate())
    _blocks.append(None)
    try:
        with variables({UNDER_TEST: _mark()}):
            yield
    finally:
        _test_threads.update(set(threading.enumerate()) - earlier)
        _blocks.pop()


def django_is_testing() -> bool:
    if (conf := sys.modules.get("django.conf")) is None:
        return False
    # The test command and pytest-django load the apps, whose ready() may store schedules, before they set up
    # the test environment.
    is_likely = hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data") or (
        "pytest_django.plugin" in sys.modules and conf.settings.configured
    )
    return _is_test_command() or (is_likely and _is_inside(_PYTEST_PROGRAMS, _RUNNERS))


def isolate_subprocesses() -> None:
    """Django's test command has no hook for this, so it is done on import and as a test first needs it."""
    if "django.conf" in sys.modules and _is_test_command():
        os.environ.setdefault(UNDER_TEST, _mark())


def stacks() -> Iterator[list[FrameType]]:
    """Each thread's frames, the innermost first. The caller's thread comes first."""
    from traceback import walk_stack

    for top in sys._getframe(), *sys._current_frames().values():
        yield [frame for frame, _ in walk_stack(top)]


def _is_test_command() -> bool:
    return sys.argv[1:2] == ["test"] and _is_inside(_DJANGO_PROGRAMS, _DJANGO_COMMAND)


def _is_inside(programs: tuple[str, ...], functions: str | tuple[str, ...]) -> bool:
    """Whether this is one of the programs, or a thread is in a function whose `module:name` starts so."""
    return "/".join(["", *sys.argv[:1]]).endswith(programs) or any(
        f"{frame.f_globals.get('__name__')}:{frame.f_code.co_qualname}".startswith(functions)
        for frames in stacks()
        for frame in frames
    )


def _mark() -> str:
    """It holds the address, as a test that gives its subprocess another one means that."""
    return f"instead of {named_address() or 'the default'}"


@cache
def _warn_of_inheritance() -> None:
    import logging

    logging.getLogger("sched").warning(
        "This process has inherited %s from a test, so its runs stay in memory and reach no supervisor.",
        UNDER_TEST,
    )


_started_by_test = os.environ.get(UNDER_TEST) == _mark()
isolate_subprocesses()
