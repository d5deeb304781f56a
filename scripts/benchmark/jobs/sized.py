"""Jobs that use one feature each, with an argument that sets the size of their work."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from benchmark.adapters.ours import perform as perform
from sched_jobs import job, workflow


@dataclass
class Line:
    price: Decimal
    added_at: datetime


@job(name="values")
def values(lines: list[Line]) -> list[Line]:
    return lines


@job(name="part")
def part(number: int) -> int:
    return number


@workflow(name="workflows")
def workflows(size: int) -> int:
    return sum(step.result() for step in part.enqueue_many([(number,) for number in range(size)]))


@workflow(name="fairness")
def fairness(size: int) -> int:
    steps = [part.using(limit_key=f"tenant-{number}").enqueue(number) for number in range(size)]
    return sum(step.result() for step in steps)
