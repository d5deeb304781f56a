"""A simulated deployment has these jobs, whose attempts end by chance."""

from datetime import date
from math import inf
from random import Random

from sched_protocol.jobs import JobSpec, Rate, RetryPolicy, SharedLimit, SlotOptions
from sched_protocol.records import Ending
from sched_protocol.schedules import Cron, Every, cron

from .world import LEASE

INTERVAL = 2.0
CRON_SECONDS = 3
CALENDAR = "calendar"
_DAY_OFF = date(2027, 1, 14)
"""It ends at MIDNIGHT."""
_JITTER = 1.5 * CRON_SECONDS
QUIET = 0.5
LONGEST_QUIET = 1.2
DEBOUNCED = "debounced"
CROWDED = "crowded"
POISON = "poison"
TENANT = "tenant"
"""This job's schedule is stored by a client, under the same name and with these options."""
TENANT_OPTIONS = SlotOptions(priority=2, limit_key="tenant", expires=0.8)
GATEWAY = SharedLimit("gateway", concurrency=1)
QUOTA = SharedLimit("quota", rate=Rate(2, 1.0))

ENQUEUED = {
    spec.name: spec
    for spec in (
        JobSpec("quick"),
        JobSpec("slow", priority=1, stop_grace=0.5),
        JobSpec("flaky", retry=RetryPolicy(attempts=3, backoff=0.2)),
        JobSpec("once", on_crash="fail", sharing="alone"),
        JobSpec("single", concurrency=1),
        JobSpec("rated", rate=Rate(3, 1.0)),
        JobSpec("awaits", sharing="async", queue="other"),
        JobSpec(POISON, max_crashes=2),
        JobSpec("hangs", timeout=0.5, stop_grace=0.2),
        JobSpec(CROWDED),
        JobSpec("added"),
        JobSpec("changed"),
        JobSpec("charge", limits=(GATEWAY,)),
        JobSpec("refund", limits=(GATEWAY, QUOTA), queue="other"),
        JobSpec("quote", limits=(QUOTA,)),
        JobSpec(DEBOUNCED, retry=RetryPolicy(attempts=2, backoff=0.6)),
    )
}
ADDED = "added"
"""Only the second release has it."""
CHANGED = "changed"
"""Its arguments fit only the second release."""


def releases(random: Random) -> tuple[list[JobSpec], list[JobSpec]]:
    """The code that a supervisor starts with, and the code that is deployed later."""
    scheduled = [
        JobSpec(
            name,
            rule,
            missed=random.choice(("latest", "skip", "all")),
            overlap=random.choice(("skip", "queue", "allow")),
        )
        for name, rule in (
            ("interval", Every(INTERVAL)),
            ("cron", Cron(f"*/{CRON_SECONDS} * * * * *", "UTC")),
            (TENANT, None),
            (CALENDAR, cron(f"*/{CRON_SECONDS} * * * * *", tz="Etc/GMT+8", skip=[_DAY_OFF], jitter=_JITTER)),
        )
    ]
    second = [*ENQUEUED.values(), *scheduled]
    return [spec for spec in second if spec.name != ADDED], second


def draw_attempt(job: str, random: Random) -> tuple[float, Ending]:
    """How long an attempt takes if it is left alone, and how it ends."""
    roll = random.random()
    match job:
        case "poison":
            return 0.01, "crashed"
        case "hangs" if roll < 0.5:
            return inf, "succeeded"
        case "flaky":
            return 0.0005, "raised" if roll < 0.5 else "deferred" if roll < 0.6 else "succeeded"
        case "debounced":
            return 1.5 * roll, random.choice(("raised", "succeeded", "succeeded"))
        case "charge" | "refund":
            return 0.8 * roll, "succeeded"
        case "step" | "undo" | "shared step":
            return random.choice((0.0002, 0.0002, 0.0002, roll)), "raised" if roll < 0.08 else "succeeded"
        case "flow" | "solo flow":  # Some are slow enough for news to come meanwhile.
            return roll if roll < 0.15 else 0.0002, "succeeded"
        case "crowded":
            return 0.1, "succeeded"
        case "calendar":
            return 5 * roll if roll > 0.6 else 0.0002, "succeeded"  # Some outlast the next slot.
        case "slow" if roll < 0.4:
            return 2 * LEASE, "succeeded"  # long enough to outlast a supervisor or a lease
        case "slow" | "once" | "single" | "awaits":
            return 1.5 * roll, "succeeded"
        case _:
            return 2.5 if roll < 0.02 else 0.0002, "succeeded"
