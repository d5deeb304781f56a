"""The registry holds the jobs and hooks that this process has defined, for its worker to find."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, Literal

from .job import Job

Hook = Callable[..., Any]
HookKind = Literal["boot", "shutdown", "around_run", "around_async", "enqueue"]
"""An `around_async` hook wraps the awaitable of an async job, for an integration that has to await."""
HookView = Callable[[HookKind], Sequence[Hook]]


class Registry:
    def __init__(self) -> None:
        self._jobs: list[Job[..., Any]] = []
        self._hooks = defaultdict[HookKind, list[Hook]](list)
        self._queues: dict[tuple[HookKind, int], tuple[str, ...]] = {}

    def add_job(self, job: Job[..., Any]) -> None:
        self._jobs.append(job)

    def add_hook(self, kind: HookKind, hook: Hook, first: bool = False) -> None:
        self._hooks[kind].insert(0 if first else len(self._hooks[kind]), hook)

    def restrict_hook(self, kind: HookKind, hook: Hook, queues: tuple[str, ...]) -> None:
        self._queues[kind, id(hook)] = self.queues_of(kind, hook) + queues

    def queues_of(self, kind: HookKind, hook: Hook) -> tuple[str, ...]:
        """Only workers that serve one of these call the hook. With none, all do."""
        return self._queues.get((kind, id(hook)), ())

    def jobs(self) -> Sequence[Job[..., Any]]:
        return self._jobs

    def hooks(self, kind: HookKind) -> Sequence[Hook]:
        return self._hooks[kind]

    def view(self, keep: Callable[[Hook], bool]) -> HookView:
        """A stand-in for `hooks` that gives only some of them, including those that are added later."""
        return lambda kind: [*filter(keep, self.hooks(kind))]

    def snapshot(self) -> set[int]:
        """The `id()` of every job and hook so far, by which later ones can be told apart."""
        return {*map(id, chain(self._jobs, *self._hooks.values()))}


registry = Registry()
