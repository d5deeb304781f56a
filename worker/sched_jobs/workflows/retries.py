"""A retry goes on from where the workflow failed.

A failure is a step that did not succeed, a timeout or a cancel. Each replay notes those that it has gone
on from, and a retry forgives the others. Later replays pass over those, so the step runs again or the wait
begins anew.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from sched_jobs.attempt import Fail
from sched_jobs.client.run import RunFailed
from sched_protocol.workflows import (
    AnyEntry,
    CancelAsked,
    Commands,
    Notes,
    Replayed,
    Retried,
    RunEnded,
    TimeUp,
)

_E = TypeVar("_E", bound=BaseException)


def forgiven(entries: Sequence[AnyEntry]) -> set[int]:
    """The positions that the retries so far have forgiven."""
    positions: set[int] = set()
    handled: set[int] = set()
    cancelled: set[int] = set()
    last = Notes(0)
    retries: dict[int, Retried] = {}

    def forgive(seen: int) -> Iterator[int]:
        """A step that fails before the retry's first replay is forgiven too, but not a new cancel."""
        requested_at = max([position for position, retry in retries.items() if retry.is_requested], default=0)
        blamed, revived, settled = set(last.blamed), set(last.revived), cancelled.union(last.settled)
        for position, entry in enumerate(entries[:seen]):
            if type(entry) is CancelAsked:
                is_forgiven = position < requested_at
            elif type(entry) is RunEnded:
                is_forgiven = position in blamed or (entry.state != "succeeded" and entry.run not in settled)
                if entry.reason == "cancelled_on_request" and entry.run not in revived:
                    is_forgiven &= requested_at > 0
            else:
                is_forgiven = position in blamed or (type(entry) is TimeUp and not entry.sleep)
            if is_forgiven and position not in handled:
                yield position

    for position, entry in enumerate(entries):
        if type(entry) is Retried:
            retries[position] = entry
        elif type(entry) is Replayed:
            positions.update(forgive(entry.notes.seen) if retries else ())
            retries.clear()
            last = entry.notes
            note_handled(handled, last)
            cancelled.update(entry.cancelled)
            cancelled.difference_update(last.revived)
    return positions.union(forgive(len(entries)) if retries else ())


def note_handled(handled: set[int], notes: Notes) -> None:
    handled.update(notes.handled)
    handled.difference_update(notes.blamed)


class _Failure(NamedTuple):
    position: int
    calls: int
    """So many calls came before it."""
    progress: int
    """So many calls, sleeps and messages did."""


class Failures:
    """These are the failures that one replay has met, in order."""

    def __init__(
        self, handled: set[int], answers: list[Any], fan_out_of: Callable[[int], list[int]], calls: list[int]
    ) -> None:
        """The first three are the log's. `calls` grows by the number of each call that the replay makes."""
        self._handled = handled
        self._answers = answers
        self._fan_out_of = fan_out_of
        self._calls = calls
        self._met: list[_Failure] = []
        self._runs: dict[int, int] = {}
        """The place of each run's failure in that list."""
        self._waits = 0
        self._sleeps: list[tuple[int, int]] = []
        self._cancels: list[tuple[int, int]] = []
        """Each sleep's position and each cancelled run follows the count of the failures before it."""

    def meet_run(self, position: int, run: int) -> None:
        if run not in self._runs:
            self._runs[run] = self._meet(position)

    def meet_error(self, position: int, error: _E) -> _E:
        """The error is not kept, as it would keep the workflow's frames alive past the replay."""
        vars(error)["_sched_place"] = self._meet(position)
        return error

    def pass_message(self) -> None:
        self._waits += 1

    def pass_sleep(self, position: int) -> None:
        self._waits += 1
        self._sleeps.append((len(self._met), position))

    def pass_cancel(self, run: int) -> None:
        self._cancels.append((len(self._met), run))

    def pass_call(self, handled: BaseException) -> None:
        """The next call is made while this exception is being handled."""
        vars(handled).setdefault("_sched_calls", len(self._calls))

    def note(self, commands: Commands, error: BaseException | None) -> None:
        notes, met = commands.notes, self._met
        commands.failed_steps = [
            run for run, at in self._runs.items() if met[at].position not in self._handled
        ]
        kept = len(met) if error is None or isinstance(error, Fail) else self._first_to_blame(error)
        notes.handled = [each.position for each in met[:kept] if each.position not in self._handled]
        if isinstance(error, Fail):
            notes.settled = self._steps_among(len(self._calls))
        elif error is not None:
            notes.settled = self._settled(kept)
            notes.blamed = [each.position for each in met[kept:]]
            # What it has done since then was a clean-up, which a retry will not come to.
            notes.blamed += [position for failures, position in self._sleeps if failures > kept]
            notes.revived = [run for failures, run in self._cancels if failures > kept]
            clean_up = (
                met[kept].calls if kept < len(met) else vars(error).get("_sched_calls", len(self._calls))
            )
            notes.excused += self._calls[clean_up:]

    def _first_to_blame(self, error: BaseException) -> int:
        """It is the failure that the error comes from or, without one, the first that has led nowhere."""
        place = len(self._met)
        while place and self._met[place - 1].progress == len(self._calls) + self._waits:
            place -= 1
        return next(self._places(error), place)

    def _settled(self, kept: int) -> list[int]:
        """What it had started before it went on from a failure may have been made up for, as by a refund.

        That is not so of a fan-out in which it has gone on from none.
        """
        if not kept:
            return []
        blamed = next((run for run, place in self._runs.items() if place >= kept), None)
        parts = set(self._fan_out_of(blamed) if blamed else ())
        if any(place < kept and run in parts for run, place in self._runs.items()):
            parts.clear()
        return [run for run in self._steps_among(self._met[kept - 1].calls) if run not in parts]

    def _steps_among(self, calls: int) -> list[int]:
        answers = [self._answers[call] for call in self._calls[:calls] if call < len(self._answers)]
        return [run for run in answers if type(run) is int]

    def _meet(self, position: int) -> int:
        self._met.append(_Failure(position, len(self._calls), len(self._calls) + self._waits))
        return len(self._met) - 1

    def _places(self, error: BaseException | None) -> Iterator[int]:
        """The failures that the error is, or was raised from."""
        seen = set()
        while error is not None and id(error) not in seen:
            seen.add(id(error))
            if isinstance(error, BaseExceptionGroup):
                yield from sorted(place for member in error.exceptions for place in self._places(member))
            if isinstance(error, RunFailed):
                place = self._runs.get(error.status.id)
            else:
                place = vars(error).get("_sched_place")
            if place is not None:
                yield place
            error = error.__cause__
