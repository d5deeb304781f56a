"""The jobs on which the tests of actions act. Each effect leaves a line in a file."""

JOBS = """
import enum, os, pathlib, time
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal, NewType, Optional
from sched_jobs import context, cron, job, workflow

Tenant = NewType("Tenant", int)
DATABASE = "tiger"

@dataclass
class Card:
    number: int

@dataclass
class Cash:
    number: int

class Speed(enum.Enum):
    POST = "post"

@job
def payout(name="anyone"):
    with open(f"paid-{name}", "a") as file:
        file.write("paid\\n")

@job
def plain():
    pass

@job(name="red\\x1b[31m")
def red():
    pass

@job
def refund(amount: Decimal):
    return str(amount)

@job
def declined(name=""):
    raise ValueError(name)

@job(stop_grace="1h")
def stubborn(name):
    while not pathlib.Path(name).exists():
        time.sleep(0.02)

@job(cron("0 0 1 1 *"), queue="reports")
def report():
    pass

@job
def charge(means: Card | Cash):
    return type(means).__name__

@job
def invoice(
    tenant: Tenant,
    day: "Optional[date]" = None,
    *lines: Annotated[float, "euros"],
    currency: Literal["EUR", "USD"] = "EUR",
    copies: int = 2,
    speed: Speed = Speed.POST,
    card: Card | None = None,
    tags: list[str] = [],
    api_key: str = "hunter2",
    pin=4711,
    login=DATABASE,
    home=os.environ["PATH"],
    unknown: "Missing" = None,
):
    return repr((tenant, day, lines, card))

@workflow
def approval():
    return context().receive("verdict")
"""
