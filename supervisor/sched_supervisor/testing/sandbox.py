"""The sandbox takes the requests that an isolated test makes outside any `with Sched()`."""

from collections.abc import Callable
from threading import RLock
from unittest import TestCase

from sched_jobs.isolation import is_isolated, isolate_subprocesses

from .latecomers import announcements
from .sched import ImplicitSched, Sched, entered
from .scope import FixtureScope, running_case


class Sandbox:
    """It opens a Sched when a test first needs one. What is sent between tests goes to one that none sees."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._make: Callable[[], Sched] | None = None
        self._case: TestCase | None = None
        self._sched: Sched | None = None

    def sched(self) -> Sched:
        with self._lock:
            if announcements:
                announcements.pop()()
            if self._case or not self._make:  # The pytest plugin announces its tests, and unittest cannot.
                self._follow_unittest()
            if self._sched is None:
                isolate_subprocesses()
                self._sched = self._make() if self._make else ImplicitSched(FixtureScope())
                try:
                    # Between tests, the application may be only half imported.
                    self._sched.open(discover=self._make is not None)
                except BaseException:
                    self._sched = None
                    raise
            return self._sched

    def begin(self, make: Callable[[], Sched]) -> None:
        self.end()
        self._make = make

    def check(self) -> None:
        __tracebackhide__ = True
        if self._make and self._sched:
            self._sched.check()

    def end(self) -> None:
        try:
            if self._sched:
                self._sched.close()
        finally:
            self._make = self._case = self._sched = None

    def _follow_unittest(self) -> None:
        case, _ = running_case()
        if case and case is not self._case:
            self._case = case  # The last Sched's shutdown hooks may come back here.
            self.begin(lambda: ImplicitSched(FixtureScope.of_running_case()))
            self._case = case
            case.addCleanup(self._finish)

    def _finish(self) -> None:
        try:
            self.check()
        finally:
            self.end()


sandbox = Sandbox()


def current_sched() -> Sched:
    """The Sched that takes this test's requests. Under Django's runner there is one with no set-up."""
    if entered:
        return entered[-1]
    if not is_isolated():
        raise RuntimeError("no Sched is in use here: ask for the sched fixture, or enter `with Sched()`")
    return sandbox.sched()
