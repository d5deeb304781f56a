"""A retry goes on from where the workflow failed. So each replay notes which failures it has gone on from."""

from collections.abc import Hashable, Iterator

from sched_jobs.attempt import Fail
from sched_jobs.client.run import RunFailed
from sched_protocol.workflows import Commands

from .log import Log


class Failures:
    """These are the failed steps, timeouts and cancels that one replay has met, in order."""

    def __init__(self, log: Log, calls: list[int]) -> None:
        """`calls` grows by the number of each call that the replay makes."""
        self._log = log
        self._calls = calls
        self._met: list[tuple[int, int]] = []
        """Each has its position, and how many calls came before it."""
        self._places: dict[int | BaseException, int] = {}
        """The place of each in that list, by its run's id or its exception."""
        self._sleeps: list[tuple[int, int]] = []
        """Each has its position, and how many failures came before it."""

    def meet(self, position: int, cause: int | BaseException) -> None:
        if cause not in self._places:
            self._places[cause] = len(self._met)
            self._met.append((position, len(self._calls)))

    def pass_sleep(self, position: int) -> None:
        self._sleeps.append((position, len(self._met)))

    def note(self, commands: Commands, error: BaseException | None) -> None:
        """To blame are the failure that caused `error`, those after it, and those that led to no call."""
        notes = commands.notes
        commands.failed_steps = [
            cause
            for cause, place in self._places.items()
            if isinstance(cause, int) and self._met[place][0] not in self._log.handled
        ]
        kept = len(self._met)
        if error is not None:
            while kept and self._met[kept - 1][1] == len(self._calls):
                kept -= 1
            kept = min(kept, next(self._causes(error), kept))
        notes.handled = [position for position, _ in self._met[:kept] if position not in self._log.handled]
        notes.blamed = [position for position, _ in self._met[kept:]]
        if notes.blamed:  # The calls since then were its clean-up, which a retry will not come to.
            notes.excused += self._calls[self._met[kept][1] :]
            notes.blamed += [position for position, failures in self._sleeps if failures > kept]

    def _causes(self, error: BaseException | None) -> Iterator[int]:
        """`Fail` says that the workflow has dealt with what came before it."""
        seen = set()
        while error is not None and id(error) not in seen and not isinstance(error, Fail):
            seen.add(id(error))
            if isinstance(error, BaseExceptionGroup):
                yield from sorted(place for member in error.exceptions for place in self._causes(member))
            cause = error.status.id if isinstance(error, RunFailed) else error
            if isinstance(cause, Hashable) and cause in self._places:
                yield self._places[cause]
            error = error.__cause__ or error.__context__
