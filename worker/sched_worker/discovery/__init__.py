"""Discovery imports the user's code, and says which jobs and hooks it has."""

import os
import sys
from collections.abc import Callable, Container, Iterable
from graphlib import CycleError, TopologicalSorter
from inspect import unwrap
from typing import Any, NamedTuple

from msgspec.structs import replace

from sched_jobs import checks
from sched_jobs.define.job import Job
from sched_jobs.define.registry import Hook, HookKind, registry
from sched_protocol.jobs import SharedLimit
from sched_worker.config import BootError, Code

from .sources import Source, call_setup, import_sources


class Program(NamedTuple):
    jobs: dict[str, Job[..., Any]]
    boot: list[Hook]
    shutdown: list[Hook]
    notices: list[str]
    """These lines go to the supervisor's log."""

    def find(self, name: str) -> Job[..., Any] | None:
        """The job that has this name, or had it once."""
        return self.jobs.get(name) or next((j for j in self.jobs.values() if name in j.spec.aliases), None)

    def serving(self, serves: Callable[[str], bool]) -> "Program":
        """This program, without the hooks that are only for other queues."""

        def keep(kind: HookKind, hooks: list[Hook]) -> list[Hook]:
            return [
                h for h in hooks if not (queues := registry.queues_of(kind, h)) or any(map(serves, queues))
            ]

        return self._replace(boot=keep("boot", self.boot), shutdown=keep("shutdown", self.shutdown))


def discover(code: Code, ignored: Container[int] = (), threads: int = 1) -> Program:
    """Import the code, but call no hook. Leave out the jobs of the snapshot `ignored`. Raises BootError."""
    sys.path.append(os.getcwd())  # It goes last, so that a user's email.py shadows nothing.
    notices: list[str] = []
    if code.crontabs:
        from sched_worker.crontab.jobs import define_crontab_jobs

        define_crontab_jobs(code, notices)
    crontab_jobs = set(registry.jobs() if code.crontabs else ())
    if code.setup:
        call_setup(code.setup)
    sources = _in_boot_order(list(import_sources(code.modules, notices)))
    _settle_zones(job for job in registry.jobs() if job not in crontab_jobs)
    _check_green_threads(threads)
    jobs = _by_name(job for job in registry.jobs() if id(job) not in ignored)
    _check_limits(jobs.values())
    return Program(
        jobs=jobs,
        boot=_sorted_hooks("boot", sources),
        shutdown=_sorted_hooks("shutdown", sources)[::-1],
        notices=notices,
    )


def _settle_zones(jobs: Iterable[Job[..., Any]]) -> None:
    """A job may have been defined before Django had read its TIME_ZONE."""
    for job in jobs:
        if job.spec.schedule and (schedule := checks.schedule(job.spec.schedule)) != job.spec.schedule:
            job.spec = replace(job.spec, schedule=schedule)


def _check_green_threads(threads: int) -> None:
    """Such a thread runs only while the others yield, so one run could hold up all the rest."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading") and threads > 1:
        raise BootError("gevent has patched threading, which --threads cannot work with: use more --workers")


def _check_limits(jobs: Iterable[Job[..., Any]]) -> None:
    first_uses: dict[str, tuple[SharedLimit, str]] = {}
    for job in jobs:
        for limit in job.spec.limits:
            known, other = first_uses.setdefault(limit.name, (limit, job.name))
            if known != limit:
                raise BootError(
                    f"{other} and {job.name} have different limits with the name {limit.name!r}. "
                    "Make one Limit, and give it to both"
                )


def _in_boot_order(sources: list[Source]) -> list[Source]:
    known = {source.module.__name__: source.name for source in sources}
    known |= {source.name: source.name for source in sources}  # An entry point wins over a module's name.
    graph = TopologicalSorter[str]({source.name: () for source in sources})
    for source in sources:
        for required in source.requires:
            if required not in known:
                raise BootError(
                    f"{source.name} requires {required!r}, which is neither an installed entry point "
                    f"nor a named module (found: {', '.join(source.name for source in sources)})"
                )
            graph.add(source.name, known[required])
    try:
        order = list(graph.static_order())
    except CycleError as error:
        raise BootError(f"circular requirement: {' requires '.join(reversed(error.args[1]))}") from None
    return sorted(sources, key=lambda source: order.index(source.name))


def _sorted_hooks(kind: HookKind, sources: list[Source]) -> list[Hook]:
    """Sort hooks by source. One may import another, so where a hook lives counts before who imported it."""

    def position(hook: Hook) -> int:
        claims = [(source.closeness_to(hook), id(hook) in source.registered) for source in sources]
        best = max(claims, default=(0, False))
        return claims.index(best) if any(best) else -1  # The hooks of --setup come first.

    return sorted(registry.hooks(kind), key=position)


def _by_name(jobs: Iterable[Job[..., Any]]) -> dict[str, Job[..., Any]]:
    holders: dict[str, Job[..., Any]] = {}
    for job in jobs:
        for name in (job.name, *job.spec.aliases):
            if (holder := holders.setdefault(name, job)) is not job:
                raise BootError(
                    f"two jobs have the name {name!r}: {_place(holder, name)} and {_place(job, name)}. "
                    "Give one of them another, with @job(name=...)"
                )
    return {job.name: job for job in holders.values()}


def _place(job: Job[..., Any], name: str) -> str:
    code = getattr(unwrap(job.function), "__code__", None)
    place = f"{code.co_name} at {code.co_filename}:{code.co_firstlineno}" if code else repr(job.function)
    return place if name == job.name else f"{place} (as an alias)"
