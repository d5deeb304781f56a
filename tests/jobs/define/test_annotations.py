"""Annotations that name what is imported only for type checkers."""

import sys

from tests.harness import TIMEOUT

# From Python 3.14 on, annotations are evaluated only when something asks for them.
LAZY = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"

JOBS = f"""{LAZY}
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING
from sched_jobs import around_run, job, on_boot

if TYPE_CHECKING:
    from collections.abc import Iterator
    from numbers import Real
    from sched_jobs import Context

story = []

@on_boot
def boot() -> Real:
    story.append("boot")

@around_run
def generator(context: Context) -> Iterator[None]:
    story.append("generator")
    yield

@around_run
@contextmanager
def manager() -> Iterator[None]:
    story.append("manager")
    yield

@job
def plain(number: Real) -> Real:
    return story

@job
async def awaited(number: Real) -> Real:
    return story

class Callable:
    def __call__(self, first: Real, number: Real) -> Real:
        return story

bound = job(name="jobs.bound")(partial(Callable(), 1))
"""


def test_jobs_and_hooks_run_without_their_annotations_being_evaluated(supervisor):
    client = supervisor.serve(JOBS, workers=1).client
    for name in ("plain", "awaited", "bound"):
        story = client.enqueue(f"jobs.{name}", 1).result(TIMEOUT)
        assert (story[0], story[-2:]) == ("boot", ["generator", "manager"])
