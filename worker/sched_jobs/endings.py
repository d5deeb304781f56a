"""What a job raises says how its attempt ends. An exception group acts as its members do."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter

from sched_protocol.limits import NAME_CHARACTERS
from sched_protocol.text import clip

from .attempt import Fail, RetryAfter

_MOST_BASES = 20

Kinds = tuple[type[BaseException], ...]


def is_clean_exit(error: BaseException) -> bool:
    """Whether a script that ended so would have succeeded."""
    return all(
        isinstance(member, SystemExit) and isinstance(member.code, int | None) and not member.code
        for member in _members(error)
    )


@contextmanager
def allow_clean_exit() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not is_clean_exit(error):
            raise


def decisive(error: BaseException, retry_on: Kinds = (BaseException,)) -> BaseException:
    """The member that decides for a group: a Fail, a final error, any error, or the longest RetryAfter."""
    members = [member for member in _members(error) if not is_clean_exit(member)] or [error]
    errors = [member for member in members if not isinstance(member, RetryAfter)]
    if not errors:
        return max(members, key=attrgetter("seconds"))
    return min(errors, key=lambda member: (not isinstance(member, Fail), is_retryable(member, retry_on)))


def is_retryable(error: BaseException, retry_on: Kinds) -> bool:
    return isinstance(error, retry_on) or not isinstance(error, Exception)


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


def class_names(error: BaseException) -> tuple[str, ...]:
    """The names of its class and of the bases, by which another process can tell it without an import."""
    bases = [kind for kind in type(error).__mro__ if issubclass(kind, BaseException)]
    return tuple(clip(class_name(kind), NAME_CHARACTERS) for kind in bases[:_MOST_BASES])


def _members(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _members(member)
    else:
        yield error
