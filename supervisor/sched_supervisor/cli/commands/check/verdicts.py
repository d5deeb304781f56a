"""A verdict says what new code would do to one unfinished workflow, by a rehearsal of its next replay."""

import os
import re
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from traceback import walk_tb
from typing import Any, Literal, NamedTuple

from sched_jobs import Job
from sched_jobs.attempt import Context, RetryAfter, current
from sched_jobs.durable import Cancelled, Diverged, WorkflowError
from sched_jobs.endings import class_name, is_clean_exit
from sched_jobs.workflows.new_calls import ADVICE
from sched_jobs.workflows.rehearsal import Rehearsal
from sched_protocol.errors import InvalidArguments
from sched_protocol.pool.messages import Task
from sched_protocol.requests import LoggedRun
from sched_protocol.text import clip, plural
from sched_protocol.workflows import Replayed, Retried, Wait, decode_wait, read_log

Level = Literal["fits", "partly", "skipped", "warning", "breaks"]

_CAUSE_CHARACTERS = 400


class Verdict(NamedTuple):
    level: Level
    cause: str = ""
    kind: str = ""
    """Runs with the same cause have the same kind, whatever their arguments and ids are."""


FITS = Verdict("fits")
PARTLY = Verdict("partly")


def verdict_on(job: Job[..., Any], logged: LoggedRun, is_defined: Callable[[str], object]) -> Verdict:
    """A cause that follows a stand-in counts only if it also follows the other kind of stand-in."""
    rehearsal, verdict = _rehearse(job, logged, guesses_none=False)
    if calls := rehearsal.repeated_step(is_defined):
        advice = "if that job was renamed, give it aliases="
        return _breaks(f"it would run {calls[0]} after {calls[1]}: {advice}", calls[0].partition("(")[0])
    if not (rehearsal.guesses and (verdict.cause or rehearsal.replaced_record())):
        return verdict
    second, other = _rehearse(job, logged, guesses_none=True)
    if other.cause and other.kind == verdict.kind:
        return other
    if rehearsal.replaced_record() and (calls := second.replaced_record()):
        cause = f"it may get a new value, as it now calls {calls[0]} before {calls[1]}, or in its place"
        return Verdict("warning", cause, "record")
    return PARTLY


def _rehearse(job: Job[..., Any], logged: LoggedRun, guesses_none: bool) -> tuple[Rehearsal, Verdict]:
    stored = _stored_wait(logged)
    rehearsal = Rehearsal(
        logged.log, stored.runs if stored and not stored.is_answered else None, guesses_none
    )
    try:
        args, kwargs = job.typed_signature.unpack_call(logged.call)
    except Exception as error:  # A validator may need what only a boot hook sets up.
        cause = "do not fit" if isinstance(error, InvalidArguments) else f"raise {class_name(type(error))}"
        return rehearsal, Verdict("skipped", f"its arguments {cause}", cause)
    task = Task(logged.run, logged.attempt, job.name, logged.call, logged.scheduled_for, meta=logged.meta)
    task.retries_left = max(job.spec.retry.attempts - 1 - logged.failures, 0)
    context = Context(task)
    context.args, context.kwargs = tuple(args), kwargs
    variables = copy_context()
    variables.run(current.set, context)
    try:
        variables.run(rehearsal.run, partial(job.function, *args, **kwargs))
    except BaseException as error:
        return rehearsal, _judge(rehearsal, stored, error)
    return rehearsal, _judge(rehearsal, stored, None)


def _stored_wait(logged: LoggedRun) -> Wait | None:
    """A wait that a second cancel has ended says nothing about the retry that follows."""
    if logged.wait is None:
        return None
    if not (wait := decode_wait(logged.wait)).is_answered:
        return wait
    turns = [kind for kind in map(type, read_log(logged.log)[0]) if kind in (Replayed, Retried)]
    return None if turns[-1:] == [Retried] else wait


def _judge(rehearsal: Rehearsal, stored: Wait | None, error: BaseException | None) -> Verdict:
    if rehearsal.misfit:
        return _breaks(
            f"the annotation no longer fits {rehearsal.misfit}", rehearsal.misfit.partition(": ")[0]
        )
    if isinstance(error, Diverged):
        calls = str(error).removeprefix("The workflow").removesuffix(ADVICE).strip(" .")
        kind = calls.partition("(")[0]
        if rehearsal.is_cut_short or (rehearsal.guesses and error.__context__):
            return Verdict(
                "warning", f"it may diverge, as it {calls}, as far as the check could follow it", kind
            )
        return _breaks(f"it would diverge, as it {calls}", kind)
    if rehearsal.is_cut_short or isinstance(error, RetryAfter):
        return PARTLY
    if error is not None and not (isinstance(error, Cancelled) or is_clean_exit(error)):
        return _raises(error) if isinstance(error, WorkflowError) or _is_behind(rehearsal, stored) else FITS
    return _judge_wait(rehearsal, stored) if stored else FITS


def _is_behind(rehearsal: Rehearsal, stored: Wait | None) -> bool:
    """Past the point that a workflow has come to, it may be right to fail, as after a failed step."""
    if stored is None:  # A retry may take another way than the last attempt, but not before its calls.
        return not rehearsal.has_news and bool(rehearsal.log.unclaimed())
    return not (stored.is_answered and rehearsal.has_news)


def _judge_wait(rehearsal: Rehearsal, stored: Wait) -> Verdict:
    wait = rehearsal.waits_for
    if wait is None:
        return _stranded(stored, "no longer waits for it") if stored.message else FITS
    if rehearsal.has_news if stored.is_answered else _is_same(wait, stored):
        return _unclaimed(rehearsal)
    if not (wait.message or wait.sleep):  # That run will end, and what follows it is hidden until then.
        return PARTLY
    instead = "sleep again" if wait.sleep and stored.sleep else "sleep" if wait.sleep else f"wait for {wait}"
    if stored.message:
        return _stranded(stored, f"would {instead}")
    return _breaks(f"it would {instead} after {'its last wait' if stored.is_answered else stored}")


def _is_same(wait: Wait, stored: Wait) -> bool:
    if wait.sleep and stored.sleep:  # A sleep is known by either part of its mark.
        return any(new == old for new, old in zip(wait.sleep, stored.sleep, strict=True))
    return (wait.message, wait.sleep, {*wait.runs}) == (stored.message, stored.sleep, {*stored.runs})


def _unclaimed(rehearsal: Rehearsal) -> Verdict:
    log = rehearsal.log
    if calls := rehearsal.replaced_record():
        return _breaks(f"it would get a new value, as it now calls {calls[0]}, and no longer {calls[1]}")
    if numbers := log.unclaimed():
        call = log.describe(numbers[0])
        more = f" (and {plural(len(numbers) - 1, 'more call')})" if numbers[1:] else ""
        subject = call.partition("(")[0]
        return Verdict(
            "warning", f"it no longer calls {call}{more}, so a new call of {subject} would diverge", subject
        )
    if rehearsal.has_spare_sleeps:
        return Verdict(
            "warning", "it no longer has a sleep that is over, so a like one would be skipped", "sleep"
        )
    return FITS


def _raises(error: BaseException) -> Verdict:
    """The place is the innermost line that is not ours, which is where the user would look."""
    frames = walk_tb(error.__traceback__)
    theirs = [each for each in frames if not each[0].f_globals.get("__name__", "").startswith("sched_")]
    place = "".join(f" at {os.path.relpath(frame.f_code.co_filename)}:{line}" for frame, line in theirs[-1:])
    kind = f"it would raise {class_name(type(error))}{place}"
    return _breaks(f"{kind}: {error}".partition("\n")[0].removesuffix(": "), kind)


def _stranded(stored: Wait, change: str) -> Verdict:
    return _breaks(f"it would be stranded, as only {stored} wakes it, and this code {change}")


def _breaks(cause: str, kind: str | None = None) -> Verdict:
    return Verdict("breaks", clip(cause, _CAUSE_CHARACTERS), kind or re.sub("[0-9]+", "0", cause))
