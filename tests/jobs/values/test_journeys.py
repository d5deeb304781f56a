"""Typed values go through real workers, the client, the command line and the fixture."""

import json
import sys
from dataclasses import dataclass

import pytest

from sched_jobs import Client, InvalidArguments, UnsupportedValue, context, job
from tests.harness import TIMEOUT

JOBS = """
    from __future__ import annotations
    import enum
    from dataclasses import dataclass
    from decimal import Decimal
    from typing import TYPE_CHECKING
    from pydantic import BaseModel
    from sched_jobs import job

    if TYPE_CHECKING:
        import numpy as np

    @job
    def ship(order: Order, how: Carrier, weights: np.ndarray | None = None) -> list[Parcel]:
        return [Parcel(order.total * 2, how)]

    @job
    async def ship_later(order: Order, how: Carrier) -> list[Parcel]:
        return ship(order, how)

    @job
    def unannotated():
        return Parcel(1, Carrier.POST)

    class Carrier(enum.Enum):
        POST = "post"

    class Order(BaseModel):
        total: Decimal

    @dataclass
    class Parcel:
        worth: Decimal
        how: Carrier
        weights: np.ndarray | None = None
"""


def test_objects_go_in_and_come_out_and_everyone_else_sees_and_sends_plain_data(supervisor):
    client = supervisor.serve(JOBS, workers=1).client

    printed = supervisor.python("""
        import asyncio
        from jobs import *

        async def later():
            return await (await ship_later.aenqueue(Order(total=2), how=Carrier.POST)).result()

        print(ship.enqueue(Order(total="1.5"), Carrier.POST).result() == [Parcel(3, Carrier.POST)])
        print(ship.enqueue_many([(Order(total=2), Carrier.POST)] * 2)[1].result() == asyncio.run(later()))
    """)

    assert printed.split() == ["True", "True"]
    plain = [{"worth": 3, "how": "post", "weights": None}]
    assert (client.show(1).args, client.get(1).result()) == (({"total": 1.5}, "post"), plain)
    assert "{'total': Decimal('1.5')}, 'post'" in supervisor.sched("show", 1).stdout
    assert client.enqueue("jobs.ship", *client.show(1).args).result(TIMEOUT) == plain
    typed = supervisor.sched("run", "jobs.ship", '{"total": "4"}', 'how="post"', "--wait").stdout
    assert json.loads(typed) == [{"worth": "8", "how": "post", "weights": None}]


def test_a_result_that_cannot_be_carried_is_a_warning_in_the_log(supervisor):
    client = supervisor.serve(JOBS, "--log-level", "warning", workers=1).client

    assert client.enqueue("jobs.unannotated").wait(TIMEOUT).state == "succeeded"

    supervisor.wait_for_log("cannot carry the result: Parcel")


def test_a_result_that_the_readers_code_does_not_fit_is_unavailable(supervisor):
    supervisor.serve(JOBS, workers=1)
    supervisor.write("jobs.py", JOBS.replace("worth: Decimal", "cost: Decimal"))

    source = "from jobs import *; ship.enqueue(Order(total=1), Carrier.POST).result()"
    done = supervisor.run(sys.executable, "-c", source, check=False)

    assert "ResultUnavailable" in done.stderr
    assert "'cost'" in done.stderr


@dataclass
class Cat:
    name: str


def test_the_fixture_rebuilds_values_and_the_context_has_them(sched):
    @job
    def greet(cat: Cat, *, friend: Cat) -> tuple[Cat, Cat]:
        return context().args[0], context().kwargs["friend"]

    assert greet.enqueue(Cat("Tom"), friend=Cat("Tim")).result() == (Cat("Tom"), Cat("Tim"))
    assert sched.runs(greet)[0].args == ({"name": "Tom"},)
    with pytest.raises(UnsupportedValue, match="Client"):
        Client().enqueue(greet.name, Cat("Tom"), friend=Cat("Tim"))


def test_a_result_that_cannot_be_carried_fails_the_test(sched):
    job(name="careless")(lambda: Cat("Tom")).enqueue()

    with pytest.raises(UnsupportedValue, match="the result: Cat"):
        sched.drain()


def test_json_that_does_not_fit_fails_the_test(sched):
    @job(name="greet")
    def greet(cat: Cat):
        pass

    with pytest.raises(InvalidArguments, match="no field 'nmae'"):
        sched.client.enqueue("greet", {"nmae": "Tom"}).result()
