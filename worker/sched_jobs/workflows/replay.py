"""A replay calls a workflow's function from the top, and answers each of its calls from the log.

At the first answer that is missing, it unwinds the function. It has had no effect but its commands.
"""

import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from inspect import isawaitable, unwrap
from itertools import repeat
from math import inf
from traceback import clear_frames
from typing import Any, NoReturn

from msgspec.structs import replace

from sched_jobs import checks
from sched_jobs.durable import Cancelled, T, WorkflowError, current_workflow, outside_workflow
from sched_jobs.values.signature import TypedSignature
from sched_protocol.durations import Duration
from sched_protocol.jobs import JobSpec
from sched_protocol.limits import WORKFLOW_WAITS
from sched_protocol.records import RunStatus
from sched_protocol.requests import Enqueue, Send
from sched_protocol.values import pack, pack_call, unpack
from sched_protocol.workflows import Commands, MessageSent, RunEnded, Wait

from .keys import key_of
from .log import Log
from .new_calls import NewCalls
from .retries import Failures
from .step import Step, has_result, status_of, target_of, targets_of
from .waits import join_fan_out, sleep_times, timed_out, timeout_seconds

_DEBOUNCED_AT_A_TIME = 100
"""Each debounced step costs the core reads of its own, so a replay starts only so many."""


class Suspended(BaseException):
    """It unwinds a workflow that has to wait. Catching it changes nothing: each later call raises it too."""


class Replay:
    def __init__(self, log: bytes | None) -> None:
        self.log = Log(log)
        self.is_repeating = self.log.news_from >= 0
        self.waits_for: Wait | None = None
        self._new = NewCalls(self.log)
        self._calls: list[int] = []
        """The numbers of the calls that it has made, in order."""
        self._failures = Failures(self.log.handled, self.log.answers, self.log.fan_out_of, self._calls)
        self._not_rerun: list[int] = []
        """These steps would run again, but for the cancel that is to come."""
        self._error: BaseException | None = None
        """This ends the replay, whatever the function does about it."""
        self._is_unwinding = False

    def run(self, function: Callable[[], Any]) -> Any:
        """Returns what the function returns, or None if it `waits_for` something."""
        token = current_workflow.set(self)
        try:
            if isawaitable(result := function()):
                getattr(result, "close", bool)()
                self._fail(WorkflowError("A workflow must be a plain def, under all of its decorators."))
        except BaseException as error:
            if not self._is_unwinding:
                self._new.check_divergence()
                raise
            # A generator's `finally` must run now, while it can do nothing.
            clear_frames(error.__traceback__)
        finally:
            current_workflow.reset(token)
        if self._error:
            raise self._error
        self._new.check_divergence()
        return None if self._is_unwinding else result

    def commands(self, error: BaseException | None) -> Commands:
        """What it asks for, given the error that its attempt has ended with."""
        if isinstance(error, WorkflowError) or self._new.is_torn:
            return NewCalls(self.log).commands
        commands = self._new.commands
        self._failures.note(commands, error)
        if error is None and (wait := self.waits_for):
            commands.wait = wait
            commands.notes.is_wait = True
            if wait.runs and not (commands.messages or commands.cancels):  # Parts may be waiting for it.
                commands.notes.fan_out = join_fan_out(wait, self.log)
        elif error is None and commands.starts:
            commands.unread = sorted(at for positions in self.log.messages.values() for at in positions)
        commands.accepts_changes = self.log.accepts_changes
        return commands

    def start(
        self, request: Enqueue, after: Sequence[int], signature: TypedSignature, spec: JobSpec | None
    ) -> list[Any]:
        log = self.log
        if spec and spec.aliases:
            log.merge_aliases(spec.name, spec.aliases)
        steps: list[Step[Any]] = []
        new = []
        for call in request.calls:
            key = key_of(call, signature.names)
            if (number := self._claim(request.job, key)) is None:
                if request.options.debounce and self._new.debounced >= _DEBOUNCED_AT_A_TIME:
                    self._suspend(Wait())
                number, target = self._or_fail(self._new.add_step, request.job, call, key)
                new.append(call)
            elif (target := log.answers[number]) in log.to_rerun:
                if log.cancels:
                    self._not_rerun.append(target)
                elif target not in log.revived:  # It may have been a reminder, which nobody waits for.
                    self._rerun([target])
            steps.append(Step(self, target, signature, call, number, len(self._calls)))
            self._calls.append(number)
        if new:
            self._or_fail(self._new.start, replace(request, calls=new), after)
        return steps

    def id_of(self, step: Step[Any]) -> int:
        """A step gets its id at the commit, so asking for that of a new one takes a wait."""
        if step.target < 0:
            self._suspend(Wait())
        if self.log.positions[step.number] >= self.log.news_from and not self._is_unwinding:
            self.is_repeating = False
        return step.target

    def success_of(self, run: int) -> RunEnded | None:
        position = self.log.ends.get(run)
        if position is None:
            self._suspend(Wait([run]))
        self._hear(position, Wait([run]) if self.log.cancels else None)
        end = self.log.entries[position]
        return end if type(end) is RunEnded and has_result(end) else None

    def wait(self, run: Any, timeout: Duration | None) -> RunStatus:
        _, end = self._first_end([run], timeout)
        return status_of(end, run)

    def first(self, runs: Sequence[T], timeout: Duration | None) -> T:
        winner, _ = self._first_end(runs, timeout)
        return winner

    def sleep(self, length: Duration | datetime) -> None:
        seconds, until = sleep_times(length)
        mark = self._calls[-1] if self._calls else -1, seconds
        wait, sleeps = Wait(sleep=mark, seconds=seconds, until=until), self.log.sleeps
        if (position := sleeps.find(mark, self._calls)) is None:
            self._reach(inf, wait)
            if self.log.cancels:  # A deploy has added this sleep, and the cancel must not wait for it.
                return
            self._suspend(wait)
        self._hear(position, wait)
        sleeps.claim(position, mark)
        self._failures.pass_sleep(position)
        if position not in sleeps.next_calls:
            self._new.commands.notes.slept.append((position, self._new.next_number))

    def receive(self, name: str, timeout: Duration | None) -> Any:
        wait = Wait(
            message=(name := checks.name(name, "the message's name")), seconds=timeout_seconds(timeout)
        )
        positions = self.log.messages[name]
        while positions:
            self._hear(positions[0], wait)
            entry = self.log.entries[position := positions.popleft()]
            if type(entry) is MessageSent:
                self._failures.pass_message()
                return unpack(entry.value)
            if timeout is not None:  # Else a deploy has taken the timeout away.
                raise self._meet(position, timed_out(wait))
        return self._suspend(wait)

    def record(self, function: Callable[[], T], key: str | None = None) -> T:
        signature = TypedSignature("record", function)
        name = key or _name_of(function)
        # Lambdas share a subject, so that an edited one diverges rather than give another value.
        subject = "record()" if key or name.startswith("lambda") else f"record({name})"
        packed = self._once(
            subject, pack_call((name,), {}), lambda: signature.pack_result(outside_workflow(function))
        )
        value: T = signature.unpack_result(packed)
        return value

    def send(self, run: Any, message: Send) -> None:
        def add() -> bytes:
            self._new.add_message(target, message.name, message.value)
            return b""

        target = target_of(run)
        self._once(
            f"send({message.name})", pack_call((_title_of(run), message.name, unpack(message.value)), {}), add
        )

    def cancel(self, run: Any) -> bool:
        def add() -> bytes:
            if is_unfinished := target not in self.log.ends:
                self._new.commands.cancels.append(target)
            return pack(is_unfinished, "the answer")

        target = target_of(run)
        answer = self._once("cancel()", pack_call((_title_of(run),), {}), add)
        self._failures.pass_cancel(target)
        if target in self.log.revived:
            self._new.commands.cancels.append(target)
        return bool(unpack(answer))

    def _first_end(self, runs: Sequence[T], timeout: Duration | None) -> tuple[T, RunEnded]:
        wait = Wait(targets_of(runs), seconds=timeout_seconds(timeout))
        if timeout is not None and (positions := self.log.timeouts.get(tuple(wait.runs))):
            self._hear(positions[0], wait)
            raise self._meet(positions.popleft(), timed_out(wait))
        unfinished = len(self.log.entries)
        if (position := min(map(self.log.ends.get, wait.runs, repeat(unfinished)))) == unfinished:
            self._suspend(wait, [target_of(run) for run in runs if not isinstance(run, Step)])
        self._hear(position, wait)
        end = self.log.entries[position]
        assert type(end) is RunEnded
        if end.state != "succeeded":
            self._failures.meet_run(position, end.run)
        return runs[wait.runs.index(end.run)], end

    def _once(self, subject: str, call: bytes, make: Callable[[], bytes]) -> bytes:
        key = key_of(call)
        if (number := self._claim(subject, key)) is None:
            value = self._or_fail(make)
            number = self._or_fail(self._new.add_effect, subject, call, key, value)
        else:
            value = self.log.answers[number]
        self._calls.append(number)
        return value

    def _claim(self, subject: str, key: bytes) -> int | None:
        """The number of the recorded call that this one repeats, if there is one."""
        if handled := sys.exception():
            self._failures.pass_call(handled)
        if equal := self.log.find(subject, key):
            self._reach(self.log.positions[equal[-1]])
            return equal.pop()
        self._reach(inf)
        self.is_repeating = False
        return None

    def _rerun(self, runs: Sequence[int]) -> None:
        for run in runs:
            if run in self.log.to_rerun and run not in self.log.ends:
                del self.log.to_rerun[run]
                self._new.commands.notes.reruns.append(run)

    def _hear(self, position: int, wait: Wait | None) -> None:
        """The function gets the answer at this position."""
        self._reach(position, wait)
        if position >= self.log.news_from:
            self.is_repeating = False
        if (cancels := self.log.cancels) and cancels[0].seen <= position < cancels[0].position:
            cancels[0].awaited = None

    def _reach(self, position: float, wait: Wait | None = None) -> None:
        """A cancel is raised at the first call or wait that the log has after it, or not at all."""
        if self._is_unwinding:
            raise Suspended
        if (cancels := self.log.cancels) and cancels[0].position < position and cancels[0].interrupts(wait):
            self.is_repeating &= cancels[0].position < self.log.news_from
            for run in self._not_rerun:  # The clean-up sees them as they have ended.
                if run in self.log.to_rerun:
                    self.log.ends.setdefault(run, self.log.to_rerun.pop(run))
            raise self._meet(cancels.popleft().position, Cancelled("cancelled on request"))

    def _meet(self, position: int, error: BaseException) -> BaseException:
        return self._failures.meet_error(position, error)

    def _suspend(self, wait: Wait, watches: Sequence[int] = ()) -> NoReturn:
        self._reach(inf, wait)
        if stopped := [run for run in wait.runs if run in self.log.to_rerun and run not in watches]:
            self._rerun([*stopped, *self.log.fan_out_of(stopped[0])])
        if self.log.waits >= WORKFLOW_WAITS:
            advice = "let it enqueue itself and return, or give parts of the work to child workflows"
            self._fail(WorkflowError(f"A workflow can wait {WORKFLOW_WAITS:,} times: {advice}."))
        self.waits_for = wait
        self._new.commands.watches = [*watches]
        self._unwind()

    def _or_fail(self, function: Callable[..., T], *args: Any) -> T:
        """An error here is not in the log. If the function went on from it, a later replay might not."""
        try:
            return function(*args)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> NoReturn:
        self._error = error
        self._unwind()

    def _unwind(self) -> NoReturn:
        self._is_unwinding = self.is_repeating = True
        raise Suspended


def _name_of(function: Callable[..., Any]) -> str:
    """A lambda goes by the names that it uses, so that a new one does not take another's value."""
    while isinstance(function, partial):
        function = function.func
    name: str = getattr(function, "__name__", type(function).__name__)
    return f"lambda: {'.'.join(unwrap(function).__code__.co_names)}" if name == "<lambda>" else name


def _title_of(run: Any) -> str:
    return f"call {run.number}" if isinstance(run, Step) else f"run {target_of(run)}"
