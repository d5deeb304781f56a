"""A rehearsal is a replay that is only looked at. It has no effect, so it calls no recorded function either.

It goes on past a new step or `record()` with a stand-in for the value, until the function uses that.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, cast

from sched_jobs import transport
from sched_jobs.durable import T
from sched_jobs.values.nodes import Misfit
from sched_jobs.values.signature import TypedSignature
from sched_protocol.jobs import JobSpec
from sched_protocol.requests import Enqueue
from sched_protocol.values import pack
from sched_protocol.workflows import RunEnded, Wait

from .log import describe_call
from .replay import Replay

_MOST_GUESSES = 50
_NOTHING = pack(None, "the stand-in")
_GUESSED = RunEnded(0, "", "", 0, "succeeded", 1, 0, None, None, result=b"guessed")
_USES = (
    "getattribute setattr bool len iter contains getitem setitem call enter hash repr str format index int"
    " float eq ne lt le gt ge neg abs round add radd sub rsub mul rmul truediv rtruediv mod rmod or ror"
)


class Rehearsal(Replay):
    def __init__(self, log: bytes, awaited: Sequence[int] | None, guesses_none: bool = False) -> None:
        """`awaited` has the runs of the wait that it is in, or is None if it is in none.

        A stand-in cannot notice `is None`, so a second rehearsal `guesses_none` to see if that matters.
        """
        super().__init__(log)
        self.guesses = 0
        self.is_cut_short = False
        """It needed a value that only a real replay gets."""
        self.has_news = not self.is_repeating
        """It has gone further than any replay that ended in a wait."""
        self.misfit: str | None = None
        """This is noted even if the function catches the error."""
        self._awaited = awaited
        self._guesses_none = guesses_none

    @property
    def has_spare_sleeps(self) -> bool:
        """Whether a sleep that is over could still be taken for a later one."""
        return bool(self.log.sleeps.ahead(self._calls))

    def repeated_step(self, is_defined: Callable[[str], object]) -> tuple[str, str] | None:
        """A new call and a recorded one, if it seems that their job was renamed without an alias."""
        recorded = {
            key: number
            for subject, key, number in self.log.unclaimed_by_key()
            if type(self.log.answers[number]) is int and not is_defined(subject)
        }
        for calls in self._new.commands.notes.calls if recorded else ():
            for place, key in enumerate(calls.keys):
                if calls.values is None and key in recorded:
                    return describe_call(calls, place), self.log.describe(recorded[key])
        return None

    def replaced_record(self) -> tuple[str, str] | None:
        """A new call of `record` and a recorded one that it no longer makes."""
        new = [calls for calls in self._new.commands.notes.calls if calls.subject.startswith("record(")]
        old = [number for subject, _, number in self.log.unclaimed_by_key() if subject.startswith("record(")]
        return (describe_call(new[0], 0), self.log.describe(min(old))) if new and old else None

    def run(self, function: Callable[[], Any]) -> Any:
        def call() -> Any:
            return None if type(result := function()) is _Unknown else result  # To return it is no use of it.

        with transport.use(_NoSupervisor(self._cut_short)):
            return super().run(call)

    def start(
        self, request: Enqueue, after: Sequence[int], signature: TypedSignature, spec: JobSpec | None
    ) -> list[Any]:
        watched = _Results(signature.names, partial(self._result_of, request.job, signature))
        return super().start(request, after, cast(TypedSignature, watched), spec)

    def id_of(self, step: Any) -> int:
        run = super().id_of(step)
        self._note_position(self.log.positions[step.number])
        return run

    def success_of(self, run: int) -> RunEnded | None:
        is_other = self._awaited is not None and run not in self._awaited and run not in self.log.ends
        if run > 0 and not is_other:
            return super().success_of(run)
        self._reach(len(self.log.entries))
        self._or_fail(self._new.check_divergence)  # A real replay would end here.
        return _GUESSED

    def record(self, function: Callable[[], T], key: str | None = None) -> T:
        made = len(self._calls)
        try:
            value = super().record(function, key)
        except Misfit as error:
            self.misfit = self.misfit or f"what {self.log.describe(self._calls[made])} gave: {error}"
            raise
        return value if self._calls[made] < len(self.log.answers) else cast(T, self._guess())

    def _once(self, subject: str, call: bytes, make: Callable[[], bytes]) -> bytes:
        return super()._once(subject, call, (lambda: _NOTHING) if subject.startswith("record(") else make)

    def _result_of(self, job: str, signature: TypedSignature, packed: bytes) -> Any:
        if packed is _GUESSED.result:
            return self._guess()
        try:
            return signature.unpack_result(packed)
        except Misfit as error:
            self.misfit = self.misfit or f"what {job} returned: {error}"
            raise

    def _guess(self) -> Any:
        self.guesses += 1
        if self.guesses > _MOST_GUESSES:
            self._cut_short()
        return None if self._guesses_none else _Unknown(self._cut_short)

    def _cut_short(self) -> NoReturn:
        self.is_cut_short |= not self._is_unwinding
        self._unwind()

    def _hear(self, position: int, wait: Wait | None) -> None:
        super()._hear(position, wait)
        self._note_position(position)

    def _meet(self, position: int, error: BaseException) -> BaseException:
        self._note_position(position)
        return super()._meet(position, error)

    def _note_position(self, position: int) -> None:
        self.has_news |= position >= self.log.news_from and not self._is_unwinding


class _Results:
    """This stands in for a step's signature."""

    def __init__(self, names: list[str], unpack_result: Callable[[bytes], Any]) -> None:
        self.names = names
        self.unpack_result = unpack_result


class _NoSupervisor:
    def __init__(self, stop: Callable[[], NoReturn]) -> None:
        self._stop = stop

    def request(self, request: Any) -> NoReturn:
        self._stop()

    async def arequest(self, request: Any) -> NoReturn:
        self._stop()


class _Unknown:
    """Any use of this value stops the rehearsal."""

    def __init__(self, stop: Callable[[], NoReturn]) -> None:
        object.__setattr__(self, "stop", stop)


for _use in _USES.split():
    setattr(_Unknown, f"__{_use}__", lambda self, *args, **kwargs: object.__getattribute__(self, "stop")())
