"""Isolation says whether the caller is part of a test, whose requests must not reach a real supervisor."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from sched_protocol.environment import UNDER_TEST, variables

_DJANGO_PROGRAMS = ("/manage.py", "/django-admin", "/django/__main__.py")

_blocks: list[None] = []
_test_threads = WeakSet[threading.Thread]()


def named_address() -> str:
    return os.environ.get("SCHED_ADDRESS") or os.environ.get("SCHED_STATE") or ""


def is_isolated() -> bool:
    if _started_by_test or _blocks or django_is_testing():
        return True
    return bool(_test_threads) and threading.current_thread() in _test_threads


@contextmanager
def isolated() -> Iterator[None]:
    """Isolate this process during the block, and for good the threads and processes that it starts."""
    earlier = set(threading.enumerate())
    _blocks.append(None)
    try:
        with variables({UNDER_TEST: named_address()}):
            yield
    finally:
        _test_threads.update(set(threading.enumerate()) - earlier)
        _blocks.pop()


def django_is_testing() -> bool:
    if (conf := sys.modules.get("django.conf")) is None:
        return False
    if hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data"):
        return True
    # Both runners load the apps, whose ready() may store schedules, before they set up the test environment.
    if "pytest_django.plugin" in sys.modules:
        return bool(conf.settings.configured)
    return sys.argv[1:2] == ["test"] and f"/{sys.argv[0]}".endswith(_DJANGO_PROGRAMS)


def isolate_subprocesses() -> None:
    """Django's runner has no hook for this, so it is done on import and as each test first needs it."""
    if django_is_testing():
        os.environ.setdefault(UNDER_TEST, named_address())


# A test that gives its subprocess another address means it.
_started_by_test = os.environ.get(UNDER_TEST) == named_address()
isolate_subprocesses()
