"""The user's `@on_enqueue` hooks add to the metadata of each enqueue."""

from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction

from sched_jobs.client.enqueue_hooks import Enqueuing, hooks, read_meta
from sched_jobs.values.hints import signature_of
from sched_protocol.text import quoted

from .registry import Hook, registry


def add_enqueue_hook(hook: Hook) -> None:
    """A mistake is refused here, as it would otherwise show only in the first request that enqueues."""
    if not callable(hook):
        raise TypeError(f"@on_enqueue goes on a function, not on {quoted(hook)}")
    if iscoroutinefunction(hook) or isgeneratorfunction(hook) or isasyncgenfunction(hook):
        raise TypeError(f"{_title(hook)} must be a plain def: enqueue() cannot await it or step through it")
    try:
        signature_of(hook, follow_wrapped=False).bind({})
    except TypeError:
        raise TypeError(f"{_title(hook)} must take one argument, the dict of meta") from None
    registry.add_hook("enqueue", hook)
    if _call_hooks not in hooks:
        hooks.insert(0, _call_hooks)  # Tracers come later, and take only the room that is left.


@contextmanager
def _call_hooks(enqueuing: Enqueuing) -> Iterator[None]:
    given = dict(enqueuing.meta)
    # A test's transport has only that test's hooks, as a runner imports all test files together.
    for hook in getattr(enqueuing.transport, "hooks", registry.hooks)("enqueue"):
        meta = enqueuing.meta
        if isinstance(result := hook(meta), Mapping | Awaitable) and result is not meta:
            raise TypeError(f"{_title(hook)} must change its dict in place, not return {quoted(result)}")
        enqueuing.meta = read_meta(meta | given, f"the meta from {_title(hook)}")
    yield


def _title(hook: Hook) -> str:
    return f"the @on_enqueue hook {getattr(hook, '__qualname__', hook)}"
