"""A test meets its jobs' final exceptions, arguments that do not fit, and results that are lost."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sched_jobs import Fail
from sched_jobs.durable import Diverged
from sched_protocol.pool.messages import Outcome
from sched_supervisor.core.model import RunChange
from sched_worker.child.attempt import Attempt

from .step_errors import StepErrors


class Errors:
    def __init__(self) -> None:
        self._unresolved: dict[int, BaseException] = {}
        self._final: deque[BaseException] = deque()
        self._expected: int | None = None
        self._steps = StepErrors()

    def note(self, attempt: Attempt, outcome: Outcome) -> None:
        error = attempt.result_error if attempt.exception is None else attempt.exception
        task = attempt.task
        self._steps.note(task, outcome)
        if error is None or isinstance(error, Fail):
            self._unresolved.pop(task.run, None)
            return
        where = f"attempt {attempt.context.attempt} at run {task.run} of the job {task.job}"
        if cause := self._steps.cause_of(error):
            error = cause
            error.add_note(f"As its step's exception, it has failed {where}.")
        else:
            error.add_note(f"Raised by {where}.")
        # A test that expects some failure must not take a divergence for it.
        if _is_for_pytest(error) or isinstance(error, Diverged) or outcome.ending in ("succeeded", "unfit"):
            self._unresolved.pop(task.run, None)
            self._final.append(error)
        else:
            self._unresolved[task.run] = error

    def observe(self, changes: Iterable[RunChange]) -> None:
        for change in changes:
            if change.milestone in ("succeeded", "failed", "cancelled"):
                for run in change.runs:
                    error = self._unresolved.pop(run.id, None)
                    is_news = change.milestone == "failed" and run.id != self._expected
                    if error is not None and is_news and not self._steps.hold(run, error):
                        self._final.append(error)
                    self._final += self._steps.release(run.id)

    @contextmanager
    def expected_of(self, run: int | None) -> Iterator[None]:
        """The test waits for this run, and so learns of its failure in the usual way."""
        self._expected = run
        try:
            yield
        finally:
            self._expected = None

    def raise_final(self, raising: bool) -> None:
        __tracebackhide__ = True
        while self._final:
            error = self._final.popleft()
            if raising or _is_for_pytest(error):
                raise error

    def raise_unresolved(self) -> None:
        __tracebackhide__ = True
        self.raise_final(raising=True)
        for error in self._unresolved.values():
            error.add_note(
                "The test ended before its retry: advance the clock, or set sched.raise_errors = False."
            )
            raise error
        for error in self._steps.release_all():
            raise error


def _is_for_pytest(error: BaseException) -> bool:
    """Ctrl-C, `pytest.fail()` and `pytest.skip()` always reach pytest."""
    return not isinstance(error, Exception | SystemExit)
